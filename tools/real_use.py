"""Measures what matters on real photos: the whole frame, "not sure" and wrong labels.

    python tools/real_use.py marks FOLDER
    python tools/real_use.py sure BUNDLE OWN UNRELATED [--without CLASS...]
    python tools/real_use.py suspects PHOTOS WEIGHTS [--every N]

`marks` draws a set for `run`. The others print their figures.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import keras_googlenet as kg
from keras_googlenet.data.folders import find_photos
from keras_googlenet.inference.latency import inference, time_interleaved

FRAME = (640, 360)


def marks(folder):
    """Draws 16:9 frames of a brushed surface. Half have one small mark, anywhere."""
    random = np.random.default_rng(0)
    for index in range(800):
        shade = random.normal(random.uniform(110, 190), 14, (4, 6, 1)) + random.normal(0, 6, 3)
        ground = Image.fromarray(shade.clip(0, 255).astype(np.uint8))
        ground = np.asarray(ground.resize(FRAME, Image.Resampling.BICUBIC))
        grain = random.normal(0, 7, (FRAME[1], 1, 1)) + random.normal(0, 5, ground.shape)
        image = Image.fromarray((ground + grain).clip(0, 255).astype(np.uint8))
        if marked := index % 2:
            centre, radius = random.uniform(0.02, 0.98, 2) * FRAME, random.uniform(6, 14)
            colour = tuple(random.integers(20, 90, 3).tolist())
            ImageDraw.Draw(image).circle(tuple(centre), radius, colour)
        place = folder / ("train" if index < 600 else "test") / ("clean", "marked")[marked]
        place.mkdir(parents=True, exist_ok=True)
        image.save(place / f"{index}.jpg", quality=90)


def empty_frames():
    """Yields blank frames of every grey and of strong colours, dark frames, and noise."""
    random = np.random.default_rng(0)
    for colour in [*range(0, 256, 15), *random.integers(256, size=(24, 3))]:
        yield np.full((240, 320, 3), colour, np.uint8)
    for peak in (4, 12, 30, 256):
        for side in (32, 224, 640):
            yield random.integers(peak, size=(side, side, 3), dtype=np.uint8)
            yield random.integers(peak, size=(side, side), dtype=np.uint8)


def sure(bundle, own, unrelated, without):
    model = kg.Classifier(bundle)
    others = [path for path in find_photos(unrelated) if path.parent.name not in without]
    sets = {
        "Own": [*find_photos(own)],
        "Unrelated": others,
        "Blank, dark, noise": [*empty_frames()],
    }
    for name, photos in sets.items():
        passed = [(row >= model.spec.sure_from).any() for row in model.probabilities(photos)]
        print(f"{name}: sure of {sum(passed)} of {len(passed)} ({np.mean(passed):.1%})")

    from keras_googlenet.compression.edits.folding import simplify
    from keras_googlenet.conversion.tflite import convert
    from keras_googlenet.graph.reading import read
    from keras_googlenet.tasks import task_of

    bare = task_of(model.spec).ending(simplify(read(kg.load_model(bundle / "model.keras"))))
    pixels = np.stack([model.prepare(photo) for photo in sets["Own"][:16]])
    calls = [
        inference(m) for m in (model, kg.Classifier(convert(bare, "int8", pixels), model.labels))
    ]
    guarded, plain = time_interleaved(calls, 1000)
    print(f"The guard adds {guarded.p50_ms / plain.p50_ms - 1:.1%} to {plain.p50_ms:.2f} ms")


def suspects(photos, weights, every):
    """Swaps 5% of the labels, and counts those that someone who looks at a tenth finds."""
    random, files = np.random.default_rng(0), [*find_photos(photos.absolute())][::every]
    classes = sorted({path.parent.name for path in files})
    swapped = set(map(str, random.choice(files, len(files) // 20, replace=False)))
    with tempfile.TemporaryDirectory() as scratch:
        with (sheet := Path(scratch, "labels.csv")).open("w", newline="", encoding="utf-8") as file:
            rows = csv.writer(file)
            rows.writerow(["file", "label"])
            for path in files:
                wrong = random.choice([name for name in classes if name != path.parent.name])
                rows.writerow([path, wrong if str(path) in swapped else path.parent.name])
        words = ["check", sheet, "--suspects", "--weights", weights, "--json"]
        start = time.monotonic()
        listed = json.loads(
            subprocess.check_output([sys.executable, "-m", "keras_googlenet", *words])
        )
    found = swapped & {row["image"] for row in listed["suspects"][: len(files) // 10]}
    print(
        f"{len(found)} of {len(swapped)} swaps ({len(found) / len(swapped):.1%}) among "
        f"{len(files)} photos, in {time.monotonic() - start:.0f} s"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for function, paths in (
        (marks, ["folder"]),
        (sure, ["bundle", "own", "unrelated"]),
        (suspects, ["photos", "weights"]),
    ):
        parsers[function] = commands.add_parser(function.__name__)
        parsers[function].set_defaults(function=function)
        for name in paths:
            parsers[function].add_argument(name, type=Path)
    parsers[sure].add_argument("--without", nargs="+", default=[], metavar="CLASS")
    parsers[suspects].add_argument("--every", type=int, default=1, metavar="N")
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
