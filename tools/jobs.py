"""Runs whole jobs through the real program, and prints their accuracy, cost, time and memory.

    python tools/jobs.py DATA OUT [JOB...]

DATA holds weights/bvlc_googlenet.onnx, the photo sets flowers, grocery, insects and imagenet, and
boxes/ with aquarium, blood and scenes. A job is a set, or SET-BUDGET. That starts from a copy of
the set's own training if OUT has it, and adds its time. half224 and half128 are half of the time
that MobileNetV4 takes here at that size.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

SETS = ("flowers", "grocery", "insects", "boxes/aquarium", "boxes/blood", "boxes/scenes")
PEER_SIZES = {"half224": 224, "half128": 128}
BUDGETS = {
    "450M": ["--max-macs", "4.5e8"],
    "340M": ["--max-macs", "3.4e8"],
    "200M": ["--max-macs", "2e8"],
    "sparse": ["--max-macs", "4.5e8", "--sparsity", "0.5"],
    "clustered": ["--max-macs", "4.5e8", "--clusters", "16"],
    "both": ["--max-macs", "4.5e8", "--sparsity", "0.5", "--clusters", "16"],
}


def commands(data):
    weights = data / "weights" / "bvlc_googlenet.onnx"
    return {
        "demo": ["demo"],
        **{Path(name).name: ["run", data / name, "--weights", weights] for name in SETS},
        "imagenet": ["export", weights, "--data", data / "imagenet"],
    }


def budget_flags(budget):
    if budget not in PEER_SIZES:
        return BUDGETS[budget] if budget else []
    import peers

    from keras_googlenet.compression.budget import measure_latencies

    (ms,) = measure_latencies(peers.mobilenet_v4(10, PEER_SIZES[budget]))
    return ["--max-latency-ms", f"{ms / 2:.2f}"]


def measure(words, out):
    """Returns the report, the seconds and the peak gigabytes of one command."""
    start = time.monotonic()
    child = subprocess.Popen(
        [sys.executable, "-m", "keras_googlenet", *words, "--out", out], stdout=sys.stderr
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{out.name} failed")
    return (
        json.loads((out / "report.json").read_bytes()),
        time.monotonic() - start,
        usage.ru_maxrss * 1024 / 1e9,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    choices = f"{', '.join(commands(Path()))}; budgets: {', '.join(PEER_SIZES | BUDGETS)}"
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=choices)
    arguments = parser.parse_args()
    print(
        "| Job | On test | As trained | Input | MACs | MB | Gzipped | ms | Minutes "
        "| Peak GB |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name in arguments.jobs or commands(arguments.data):
        photos, _, budget = name.partition("-")
        out, training = arguments.out / name, arguments.out / photos / "training"
        if out.exists():
            sys.exit(f"{out} exists, so the job would resume and its time would mean nothing.")
        earlier = 0.0
        if budget and training.exists():
            shutil.copytree(training, out / "training")
            earlier = (training / "finished.keras").stat().st_mtime - (
                training / "settings.json"
            ).stat().st_mtime
        words = [*commands(arguments.data)[photos], *budget_flags(budget)]
        report, seconds, gigabytes = measure(words, out)
        exported, model = report["accuracy"]["exported"], report["model"]
        metric = "map50" if "map50" in exported else "top1"
        print(
            f"| {name} | {exported[metric]:.1%} of {exported['count']} | "
            f"{report['accuracy']['trained'][metric]:.1%} | {model['input_size'][0]} | "
            f"{model['macs'] / 1e6:.0f}M | {model['size_mb']:.1f} | {model['gzipped_mb']:.2f} | "
            f"{report['latency']['p50_ms']:.1f} | {(earlier + seconds) / 60:.1f} | "
            f"{gigabytes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
