"""Fine-tunes the detection peer, YoloLite's nano network on MobileNetV4, and scores it in float.

    python tools/yolo.py DATA RESULT.json --epochs 60

It has YoloLite's own recipe, our validation photos to choose its epoch by, and our scoring. Give it
the epochs that take as long as our whole run. Needs the `peers` extra, and `pip install yololite`
in an environment of its own, since that brings another OpenCV.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from keras_googlenet.core.spec import DETECTION, ModelSpec
from keras_googlenet.data.sources import check_data
from keras_googlenet.images.decoding import decode
from keras_googlenet.inference.boxes import suppress
from keras_googlenet.tasks import task_of

os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_DISABLE_TELEMETRY="1")
NETWORK = {"arch": "yoloe_n", "backbone": "mobilenetv4_conv_small", "fpn_channels": 128}


def write_set(inspection):
    """Writes the training and validation photos in YOLO's form, in the current folder."""
    labels = inspection.labels
    for split, name in (("train", "train"), ("validation", "val")):
        for kind in ("images", "labels"):
            Path(name, kind).mkdir(parents=True)
        for index, photo in enumerate(inspection.splits[split]):
            decode(photo.source).save(f"{name}/images/{index}.jpg", quality=95)
            rows = [
                f"{labels.index(label)} {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n"
                for label, a, b, c, d, ignored, _ in photo.boxes
                if not ignored
            ]
            Path(f"{name}/labels/{index}.txt").write_text("".join(rows))
    folders = {"train": "train/images", "val": "val/images"}
    Path("data.yaml").write_text(yaml.safe_dump(folders | {"names": [*labels]}))


def fine_tune(size, epochs):
    from yololite import YoloLite

    Path("network.yaml").write_text(yaml.safe_dump({"model": NETWORK}))
    # Its recipe is for 100 epochs.
    phases = {"warmup_epochs": 0.1, "freeze_backbone": 0.15, "close_mosaic": 0.1}
    phases = {name: round(share * epochs) for name, share in phases.items()}
    settings = {"img_size": size, "epochs": epochs, "workers": 1, "save_by": "AP50"}
    YoloLite("network.yaml").train("data.yaml", multiscale=False, **settings, **phases)
    return next(Path().glob("runs/det/1/weights/best.pt"))


def score(weights, spec, photos):
    from yololite.scripts.predictor import YoloPredictor

    model = YoloPredictor(str(weights), img_size=spec.size[0], conf_thr=spec.floor)

    def answer(photo):
        image = decode(photo.source)
        found, _ = model.predict(np.asarray(image)[..., ::-1], visualize=False)
        columns = found["boxes"] / (image.size * 2), found["scores"], found["classes"]
        return suppress(np.column_stack(columns), overlap=1)

    task, answers = task_of(spec), np.array([*map(answer, photos)])
    return task.evaluation(spec, photos, task.marks(photos, spec.labels), answers).map50


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("result", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--size", type=int, default=320)
    given = parser.parse_args()
    inspection, start = check_data(given.data.resolve()), time.perf_counter()
    spec = ModelSpec(inspection.labels, (given.size, given.size), DETECTION)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_set(inspection)
        weights = fine_tune(given.size, given.epochs)
        minutes = (time.perf_counter() - start) / 60
        row = {"size": given.size, "epochs": given.epochs, "minutes": minutes}
        row |= {s: score(weights, spec, inspection.splits[s]) for s in ("validation", "test")}
    print(row)
    given.result.write_text(json.dumps(row))


if __name__ == "__main__":
    main()
