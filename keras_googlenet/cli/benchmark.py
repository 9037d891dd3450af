"""Measure latency, load time, memory and size."""

import dataclasses
from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table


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


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.benchmark import benchmark

    results = [
        row
        for model in arguments.models
        for row in benchmark(model, arguments.threads, arguments.runs)
    ]
    if arguments.json:
        print_json({"results": list(map(dataclasses.asdict, results))})
        return
    print_table(
        ("model", "threads", "p50 ms", "p95 ms", "load ms", "peak memory MB", "size MB"),
        (
            (
                r.model,
                r.threads,
                *(f"{v:.2f}" for v in (r.p50_ms, r.p95_ms, r.load_ms, r.peak_memory_mb, r.size_mb)),
            )
            for r in results
        ),
    )
    print(f"\nOn {results[0].device}")
