"""Repeats the paper's claims about detection on a box set, and prints them as one table.

    python tools/rcnn.py DATA OUT --weights WEIGHTS --single-shot BUNDLE

It trains --models R-CNNs with different seeds in OUT, and resumes. Each region is scored once by
each model, and all of the rows come from those scores.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np

import keras_googlenet as kg
from keras_googlenet.bundle.evaluating import choose_photos, score
from keras_googlenet.bundle.rcnn.job import coverage
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.workspace import PARTS_FOLDER
from keras_googlenet.inference.latency import inference, time_interleaved
from keras_googlenet.regions.proposals import CACHE_FOLDER, Proposer, working_copy
from keras_googlenet.tasks import task_of


def train_all(given):
    """The later models take the first one's proposals, and its network for them."""
    folders = [given.out / str(seed) for seed in range(given.models)]
    for seed, folder in enumerate(folders):
        if seed and not folder.exists():
            shutil.copytree(
                folders[0] / PARTS_FOLDER / CACHE_FOLDER, folder / PARTS_FOLDER / CACHE_FOLDER
            )
        if not (folder / "model.tflite").exists():
            fields = {"detector": "rcnn", "box_regression": True, "weights": given.weights}
            kg.run(given.data, folder, seed=seed, **fields)
    return [kg.open_model(folder) for folder in folders]


def stock_googlenet(weights, photo):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(kg.GoogLeNet(weights=weights))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    pixels = np.asarray(photo.resize((224, 224)), np.float32)[None]
    converter.representative_dataset = lambda: [[pixels]]
    return kg.Classifier(converter.convert(), UNNAMED)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--weights", default="imagenet")
    parser.add_argument("--single-shot", metavar="BUNDLE")
    parser.add_argument("--models", type=int, default=3)
    given = parser.parse_args()
    models = train_all(given)
    first, (photos, split) = models[0], choose_photos(given.data, None, None)
    task = task_of(first.spec)
    images, marks = [working_copy(p.source) for p in photos], task.marks(photos, first.labels)

    def map50(regions, outputs, regression=False):
        first.regression = regression
        answers = np.array([*map(first.answer, regions, outputs, strict=True)])
        return f"{100 * task.evaluation(first.spec, photos, marks, answers).map50:.1f} mAP50"

    def proposals(regions):
        return f"{np.mean([*map(len, regions)]):.0f} a photo cover {coverage(regions, marks):.1%}"

    plain = [*map_in_order(Proposer("rcnn", cache=given.out / CACHE_FOLDER), images)]
    start = time.perf_counter()
    regions = [*map_in_order(first.proposer, images)]
    outputs = [[*map(first.outputs, images, regions, strict=True)]]
    seconds = (time.perf_counter() - start) / len(photos)
    outputs += [[*map(model.outputs, images, regions, strict=True)] for model in models[1:]]
    calls = map(inference, (stock_googlenet(given.weights, images[0]), first.classifiers[0]))
    stock, ours = (each.p50_ms for each in time_interleaved([*calls]))
    rows = [
        (
            "Plain selective search",
            "Cover 92%",
            f"{proposals(plain)}; {map50(plain, map(first.outputs, images, plain, strict=True))}",
        ),
        (
            "Doubled superpixels and 200 learned boxes",
            "60% as many cover 93%; +1 mAP",
            proposals(regions),
        ),
        ("One model", "38.0 mAP", f"{map50(regions, outputs[0])}, {seconds:.1f} s a photo"),
        ("With box regression", "Not used", map50(regions, outputs[0], regression=True)),
        ("A region, against the stock int8 GoogLeNet", "", f"{stock / ours:.1f} times as fast"),
    ]
    if models[1:]:
        averaged = [np.mean(each, 0) for each in zip(*outputs, strict=True)]
        rows.append(
            (f"An ensemble of {len(models)}", "43.9 mAP with six", map50(regions, averaged))
        )
    if given.single_shot:
        start = time.perf_counter()
        result = score(kg.Detector(given.single_shot), photos, split)
        seconds = (time.perf_counter() - start) / len(photos)
        rows.append(
            (
                "The single-shot detector",
                "",
                f"{100 * result.map50:.1f} mAP50, {seconds:.2f} s a photo",
            )
        )
    print(f"| Claim | The paper | Here, on {len(photos)} photos |\n|---|---|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
