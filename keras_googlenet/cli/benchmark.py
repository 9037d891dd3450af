"""Measure latency, load time, memory and size, on this machine or a phone."""

import dataclasses
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from keras_googlenet.inference.latency import Benchmark

OPTIONS = ("threads", "runs", "device", "serial", "delegate", "benchmark_binary", "host", "port")

EXAMPLE = "benchmark result/ --device android"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument(
        "--threads",
        type=int,
        nargs="+",
        metavar="N",
        help="default: 1, 2 and 4, as far as there are cores",
    )
    parser.add_argument(
        "--runs", type=int, default=50, metavar="N", help="timed inferences (default: 50)"
    )
    parser.add_argument(
        "--device",
        choices=("host", "android", "browser"),
        default="host",
        help="this machine (the default), a phone on adb, or any phone's browser",
    )
    android = parser.add_argument_group("android")
    android.add_argument("--serial", metavar="S", help="the phone, if several are attached")
    android.add_argument("--delegate", choices=("cpu", "gpu", "npu"), default="cpu")
    android.add_argument(
        "--benchmark-binary", metavar="FILE", help="Google's benchmark_model (default: download it)"
    )
    flags.add_address(parser, 0)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.benchmark import benchmark

    def show(results: list[Benchmark]) -> None:
        _print_results(results, arguments)
        sys.stdout.flush()

    options = {name: getattr(arguments, name) for name in OPTIONS}
    results = benchmark(arguments.models, show=show, **options)
    if arguments.device != "browser":
        show(results)


def _print_results(results: list[Benchmark], arguments: Namespace) -> None:
    if arguments.json:
        print_json({"results": list(map(dataclasses.asdict, results))})
        return
    header = ["model", "on", "threads", "p50 ms", "p95 ms", "load ms", "memory MB", "size MB"]
    compared, first = len(arguments.models) > 1, {r.threads: r.p50_ms for r in reversed(results)}
    rows = []
    for r in results:
        figures = [r.p50_ms, r.p95_ms, r.load_ms, r.peak_memory_mb, r.size_mb]
        figures += [first[r.threads] / r.p50_ms if r.p50_ms else None] * compared
        cells = ("-" if figure is None else f"{figure:.2f}" for figure in figures)
        rows.append([r.model, r.delegate, r.threads, *cells])
    print_table(header + ["speed-up"] * compared, rows)
    print(f"\nOn {printable(results[0].device)}")
