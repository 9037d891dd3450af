"""Repeats the paper's claims about detection on a box set, and prints them as one table.

    python tools/rcnn.py DATA OUT --weights WEIGHTS --single-shot BUNDLE

It trains --models R-CNNs with different seeds in OUT, scores each region once, and resumes.
Scoring is most of the time, so with --every N the comparisons use each Nth test photo.
"""

import argparse
import dataclasses
import shutil
import time
from pathlib import Path

import numpy as np

import keras_googlenet as kg
from keras_googlenet.bundle.evaluating import choose_photos, score
from keras_googlenet.bundle.rcnn.job import FIRST_FOLDER, PROPOSER_FOLDER, coverage
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.workspace import PARTS_FOLDER
from keras_googlenet.inference.latency import inference, time_interleaved
from keras_googlenet.regions.proposals import CACHE_FOLDER, Proposer, working_copy
from keras_googlenet.tasks import task_of

TIMED_RUNS, TIMED_PHOTOS = 30, 10


def train_all(given):
    """The later models share the first one's proposals and first round of training."""
    data = kg.load_dataset(given.data)
    untested = dataclasses.replace(data.inspection, splits=data.splits | {"test": []})
    folders = [given.out / str(seed) for seed in range(given.models)]
    for seed, folder in enumerate(folders):
        if seed and not folder.exists():
            first, parts = folders[0] / PARTS_FOLDER, folder / PARTS_FOLDER
            for name in (CACHE_FOLDER, PROPOSER_FOLDER, FIRST_FOLDER):
                shutil.copytree(first / name, parts / name)
        if not (folder / "model.tflite").exists():
            fields = {"detector": "rcnn", "box_regression": not seed, "weights": given.weights}
            kg.run(dataclasses.replace(data, inspection=untested), folder, seed=seed, **fields)
    return [kg.open_model(folder) for folder in folders]


def scored(path, model, images, regions):
    """Returns each photo's outputs for its regions, and keeps them in `path`."""
    if not path.exists():
        np.savez(path, *map(model.outputs, images, regions, strict=True))
    return [*np.load(path).values()]


def seconds_each(model, photos):
    start = time.perf_counter()
    list(model.probabilities([photo.source for photo in photos]))
    return (time.perf_counter() - start) / len(photos)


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
    parser.add_argument("--every", type=int, default=1, metavar="N")
    given = parser.parse_args()
    models, out, some = train_all(given), given.out, slice(None, None, given.every)
    first, (photos, split) = models[0], choose_photos(given.data, None, None)
    task = task_of(first.spec)
    images, marks = [working_copy(p.source) for p in photos], task.marks(photos, first.labels)

    def map50(regions, outputs, part=slice(None), regression=False):
        first.regression = regression
        answers = np.array([*map(first.answer, regions, outputs, strict=True)])
        result = task.evaluation(first.spec, photos[part], marks[part], answers)
        return f"{100 * result.map50:.1f}"

    def proposals(regions, part=slice(None)):
        count = np.mean([*map(len, regions)])
        return f"{count:.0f} a photo cover {coverage(regions, marks[part]):.1%}"

    def row(*cells):
        print(f"| {' | '.join(cells)} |", flush=True)

    cache = out / "0" / PARTS_FOLDER / CACHE_FOLDER
    regions = [*map_in_order(dataclasses.replace(first.proposer, cache=cache), images)]
    outputs = scored(out / "0.npz", first, images, regions)
    row("Claim", "The paper", f"Here, on {len(photos)} photos")
    row("---", "---", "---")
    row("Doubled superpixels and 200 learned boxes", "Cover 93%", proposals(regions))
    row("One model", "38.0 mAP", f"{map50(regions, outputs)} mAP50")
    row("With box regression", "Not used", f"{map50(regions, outputs, regression=True)} mAP50")

    images, regions, outputs = images[some], regions[some], outputs[some]
    alone, where = map50(regions, outputs, some), f"On {len(images)} photos:"
    plain = [*map_in_order(Proposer("rcnn", cache=cache), images)]
    plain_map50 = map50(plain, scored(out / f"plain-{given.every}.npz", first, images, plain), some)
    row(
        "Against plain selective search",
        "60% as many proposals; coverage from 92% to 93%; +1 mAP",
        f"{where} from {proposals(plain, some)} to {proposals(regions, some)}; "
        f"mAP50 from {plain_map50} to {alone}",
    )
    if others := [
        scored(out / f"{seed}-{given.every}.npz", models[seed], images, regions)
        for seed in range(1, len(models))
    ]:
        each = ", ".join([alone, *(map50(regions, other, some) for other in others)])
        averaged = [np.mean(rows, 0) for rows in zip(outputs, *others, strict=True)]
        here = f"{where} {map50(regions, averaged, some)} mAP50, from models of {each}"
        row(f"An ensemble of {len(models)}", "43.9 mAP with six", here)

    calls = map(inference, (stock_googlenet(given.weights, images[0]), first.classifiers[0]))
    stock, ours = (each.p50_ms for each in time_interleaved([*calls], TIMED_RUNS))
    row("A region, against the stock int8 GoogLeNet", "", f"{stock / ours:.1f} times as fast")
    row("A photo", "", f"{seconds_each(first, photos[:TIMED_PHOTOS]):.1f} s")
    if given.single_shot:
        single = kg.Detector(given.single_shot)
        result, seconds = score(single, photos, split), seconds_each(single, photos)
        row("The single-shot detector", "", f"{100 * result.map50:.1f} mAP50, {seconds:.3f} s")


if __name__ == "__main__":
    main()
