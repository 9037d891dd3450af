"""Runs whole jobs through the real program, and prints their accuracy, cost, time and memory.

    python tools/jobs.py DATA OUT [JOB...]

DATA holds weights/bvlc_googlenet.onnx and the photo sets flowers, grocery, insects and imagenet. A
job with a budget starts from a copy of the default flowers job's training, whose time is added.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

BUDGETS = {
    "flowers-450M": ["--max-macs", "4.5e8"],
    "flowers-200M": ["--max-macs", "2e8"],
    "flowers-1ms": ["--max-latency-ms", "1"],
    "flowers-sparse": ["--max-macs", "4.5e8", "--sparsity", "0.5"],
    "flowers-clustered": ["--max-macs", "4.5e8", "--clusters", "16"],
    "flowers-both": ["--max-macs", "4.5e8", "--sparsity", "0.5", "--clusters", "16"],
}


def commands(data):
    weights = data / "weights" / "bvlc_googlenet.onnx"
    flowers = ["run", data / "flowers", "--weights", weights]
    return {
        "demo": ["demo"],
        "insects": ["run", data / "insects", "--weights", weights],
        "flowers": flowers,
        "flowers-centre": [*flowers, "--framing", "centre"],
        "grocery": ["run", data / "grocery", "--weights", weights],
        **{name: [*flowers, *flags] for name, flags in BUDGETS.items()},
        "imagenet": ["export", weights, "--data", data / "imagenet"],
    }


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
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(commands(Path())))
    arguments = parser.parse_args()
    print(
        "| Job | Top-1 on test | As trained | Input | MACs | MB | Gzipped | ms | Minutes "
        "| Peak GB |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name in arguments.jobs or commands(arguments.data):
        out, training = arguments.out / name, arguments.out / "flowers" / "training"
        if out.exists():
            sys.exit(f"{out} exists, so the job would resume and its time would mean nothing.")
        earlier = 0.0
        if name in BUDGETS and training.exists():
            shutil.copytree(training, out / "training")
            earlier = (training / "finished.keras").stat().st_mtime - (
                training / "settings.json"
            ).stat().st_mtime
        report, seconds, gigabytes = measure(commands(arguments.data)[name], out)
        exported, model = report["accuracy"]["exported"], report["model"]
        print(
            f"| {name} | {exported['top1']:.1%} of {exported['count']} | "
            f"{report['accuracy']['trained']['top1']:.1%} | {model['input_size'][0]} | "
            f"{model['macs'] / 1e6:.0f}M | {model['size_mb']:.1f} | {model['gzipped_mb']:.2f} | "
            f"{report['latency']['p50_ms']:.1f} | {(earlier + seconds) / 60:.1f} | "
            f"{gigabytes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
