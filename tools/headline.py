"""Compares bundles with MobileNetV4 at each of its input sizes, timed in turns on one thread.

    python tools/headline.py OUT flowers grocery insects --plot headline.svg

For each set, OUT holds SET.json from tools/mobilenet.py, and the bundles SET and SET-* from
tools/jobs.py. Our accuracy is the int8 file's; the peer's is in float, which favours it. Without
SET.json, the peer is only timed.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import peers
from matplotlib.figure import Figure

import keras_googlenet as kg
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.inference.latency import describe_machine, inference, time_interleaved

OURS, PEER = "keras-googlenet, int8", "MobileNetV4"
SIZES, ROUNDS, RUNS = (224, 160, 128), 5, 100


def measure(out, name):
    """Returns each model's family, name, top-1, and milliseconds in each round."""
    models = {}
    for path in sorted(out.glob(f"{name}*/report.json")):
        report, model = json.loads(path.read_bytes()), kg.Classifier(path.parent)
        title = path.parent.name.removeprefix(name).lstrip("-") or "default"
        models[OURS, title, report["accuracy"]["exported"]["top1"]] = model
    rows = [row for path in out.glob(f"{name}.json") for row in json.loads(path.read_bytes())]
    scores = {row["size"]: row["top1"] for row in rows}
    for size in SIZES:
        content = peers.mobilenet_v4(len(model.labels), size)
        models[PEER, str(size), scores.get(size, np.nan)] = kg.Classifier(content, UNNAMED)
    calls = [*map(inference, models.values())]
    times = [[latency.p50_ms for latency in time_interleaved(calls, RUNS)] for _ in range(ROUNDS)]
    return [(*key, ms) for key, ms in zip(models, np.transpose(times), strict=True)]


def plot(path, results):
    figure = Figure((2 + 3 * len(results), 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, rows) in zip(panels, results.items(), strict=True):
        for family, colour, offset in ((OURS, "#1a5fb4", (-8, 7)), (PEER, "#c64600", (8, -13))):
            points = sorted(
                (np.median(ms), 100 * top1, t)
                for f, t, top1, ms in rows
                if f == family and not np.isnan(top1)
            )
            axes.plot(
                *np.reshape([p[:2] for p in points], (-1, 2)).T, "o-", color=colour, label=family
            )
            for *place, title in points:
                style = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
                axes.annotate(title, place, offset, color=colour, **style)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.2)
        axes.set(title=name, xlabel="Milliseconds on one thread")
    panels[0].set_ylabel("Top-1 on test, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", nargs="+", metavar="SET")
    parser.add_argument("--plot", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    results = {name: measure(arguments.out, name) for name in arguments.sets}
    print(f"{describe_machine()}\n\n| Set | Model | Top-1 | ms | x peer at 224 | x peer at 128 |")
    print("|---|---|--:|--:|--:|--:|")
    for name, rows in results.items():
        peer = {title: ms for family, title, _, ms in rows if family == PEER}
        for family, title, top1, ms in rows:
            ratios = " | ".join(f"{np.median(peer[size] / ms):.2f}" for size in ("224", "128"))
            score = "" if np.isnan(top1) else f"{top1:.1%}"
            model = f"{PEER} at {title}" if family == PEER else f"Ours, {title}"
            print(f"| {name} | {model} | {score} | {np.median(ms):.2f} | {ratios} |")
    for path in arguments.plot:
        plot(path, results)


if __name__ == "__main__":
    main()
