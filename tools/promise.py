"""Measures how often `--max-accuracy-drop` holds, by running its rule on many validation sets.

    python tools/promise.py PHOTOS BUNDLE...

The test photos stand for all new photos, and each seed draws a validation set from them. The
candidates are each bundle's model, alone and on ever coarser photos, so that their true losses lie
on both sides of the limit. The worst that the rule vouches for ships, or else the trained model.
The bundles must come from one training run.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.compression.candidates import risk
from keras_googlenet.compression.edits.folding import simplify
from keras_googlenet.conversion.tflite import convert
from keras_googlenet.graph.reading import read

SCALES = (0.4, 0.6, 0.8, 1)
SEEDS, COUNTS, LIMITS = 200, (100, 300), (0.01, 0.03)


def candidates(bundle, data, photos, trained_macs):
    """Yields the share that was cut, and the answers before calibration, as the search has them."""
    graph = simplify(read(kg.load_model(bundle / "model.keras")))
    content = convert(data.task.ending(graph), "int8", data.pixels(data.typical(64), graph.size))
    model, pixels = kg.Classifier(content, data.labels), data.pixels(photos, graph.size)
    for scale in SCALES:
        small = [round(scale * side) for side in graph.size[::-1]]
        coarse = [
            np.asarray(Image.fromarray(p).resize(small).resize(graph.size[::-1])) for p in pixels
        ]
        yield 1 - graph.macs / trained_macs, model.run(coarse)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    arguments = parser.parse_args()
    trained, data = arguments.bundles[0] / "trained.keras", kg.load_dataset(arguments.photos)
    photos, compare = data.labelled("test"), data.task.compare
    marks, reference = data.marks(photos), data.answers(kg.open_model(trained), photos)
    macs = kg.count_cost(kg.load_model(trained)).macs
    ladder = [
        (compare(reference, answers, marks).drop, cut, answers)
        for bundle in arguments.bundles
        for cut, answers in candidates(bundle, data, photos, macs)
    ]
    ladder.sort(key=lambda rung: -rung[0])
    print("True losses:", *(f"{100 * drop:.1f}" for drop, *_ in ladder))
    print(
        "| Validation photos | Limit | A smaller model ships | The limit holds |\n|--:|--:|--:|--:|"
    )
    by_class = [np.flatnonzero(column) for column in marks.T]
    for count in COUNTS:
        risks = []
        for random in map(np.random.default_rng, range(SEEDS)):
            shares = (max(1, round(count * len(rows) / len(photos))) for rows in by_class)
            at = np.concatenate([*map(random.choice, by_class, shares, strict=True)])
            risks.append([risk(compare(reference[at], a[at], marks[at]), c) for _, c, a in ladder])
        for limit in LIMITS:
            vouched = np.array(risks) <= limit
            drops = np.array([drop for drop, *_ in ladder])[vouched.argmax(1)] * vouched.any(1)
            shares = f"{vouched.any(1).mean():.0%} | {(drops <= limit).mean():.0%}"
            print(f"| {count} | {100 * limit:g} | {shares} |")


if __name__ == "__main__":
    main()
