"""Prints accuracy against the number of models and crops, as GoogLeNet's Table 3 does.

    python tools/crops.py MODEL... DATA [--crops 1 10 144] [--every N]
    python tools/crops.py VGG.keras DATA --crops 1 150 --dense

Each model sees each crop once, and the ensembles are averaged from those answers.
"""

import argparse
import os

import numpy as np

from keras_googlenet.bundle.evaluating import choose_photos
from keras_googlenet.bundle.opening import OpenOptions, open_ensemble, open_model
from keras_googlenet.tasks import task_of
from keras_googlenet.tasks.classification.single_label import Accuracy

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("data")
    parser.add_argument("--crops", type=int, nargs="+", default=[1, 10, 144])
    parser.add_argument("--dense", action="store_true", help="adds dense, alone and with the last")
    parser.add_argument("--scales", type=int, nargs="+", help="for --dense and 150 crops")
    parser.add_argument("--every", type=int, default=1, help="scores every Nth photo")
    arguments = parser.parse_args()
    photos = choose_photos(arguments.data, None, None)[0][:: arguments.every]
    models = arguments.models
    spec = open_model(models[0]).spec
    marks = task_of(spec).marks(photos, spec.labels)

    def answers(**options):
        members = (open_ensemble(model, OpenOptions(**options)) for model in models)
        return np.array([list(m.probabilities(photo.source for photo in photos)) for m in members])

    ways = {
        n: answers(crops=n, scales=arguments.scales if n == 150 else None) for n in arguments.crops
    }
    if arguments.dense:
        last = arguments.crops[-1]
        ways["dense"] = answers(dense=True, scales=arguments.scales)
        if last > 1:
            ways[f"{last} and dense"] = (ways[last] + ways["dense"]) / 2

    print(f"{len(photos)} photos\n")
    print("| Models | Crops | Cost | Top-1 error | Top-5 error | Top-5 against the first row |")
    print("|--:|--:|--:|--:|--:|--:|")
    base = None
    for count in sorted({1, len(models)}):
        for way, rows in ways.items():
            result = Accuracy(spec, photos, marks, rows[:count].mean(0))
            base = base or result
            cost = count * way if isinstance(way, int) else ""
            print(
                f"| {count} | {way} | {cost} | {1 - result.top1:.1%} | {1 - result.top5:.1%} | "
                f"{100 * (base.top5 - result.top5):+.1f} |"
            )


if __name__ == "__main__":
    main()
