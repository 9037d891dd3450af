"""Runs a bundle's model.tflite, using only LiteRT, NumPy and Pillow.

    python classify.py BUNDLE/model.tflite PHOTO
    python classify.py BUNDLE/model.tflite --camera 0    # or a video file; needs opencv-python

For a classifier it prints `LABEL PROBABILITY` for each label of the answer, or else `not sure`.
For a detector it prints `LABEL SCORE LEFT TOP RIGHT BOTTOM` for each object.
"""

import json
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

model, *source = sys.argv[1:]
with zipfile.ZipFile(model) as archive:
    labels = archive.read("labels.txt").decode().splitlines()
    if "spec.json" in archive.namelist():
        spec = json.loads(archive.read("spec.json"))
    else:  # Format 1 stored labels alone.
        thresholds = [(1 + 2 / len(labels)) / 3] * len(labels)
        spec = {"task": "classification", "framing": "centre", "thresholds": thresholds}
run = Interpreter(model).get_signature_runner()
_, height, width, _ = run.get_input_details()["image"]["shape"]


def frame(image):
    across, down = width, height
    if spec["framing"] == "centre":
        scale = max(
            round(width * 256 / 224) / image.width, round(height * 256 / 224) / image.height
        )
        across, down = round(image.width * scale), round(image.height * scale)
    left, top = (across - width) // 2, (down - height) // 2
    box = np.array([(left, top), (left + width, top + height)]) * image.size / (across, down)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, tuple(box.ravel())))


def chosen_labels(probabilities):
    most = None if spec["task"] == "multi-label" else 1
    for i in np.argsort(-probabilities, kind="stable")[:most]:
        if probabilities[i] >= spec["thresholds"][i]:
            yield f"{labels[i]} {probabilities[i]:.3f}"


def found_objects(location, logits, size):
    """Each cell of three maps has a square anchor, four cells wide."""
    cells = [(y, x, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)]
    scores, kept = 1 / (1 + np.exp(-logits)), []
    for cell, i in sorted(np.argwhere(scores >= spec["thresholds"]), key=lambda p: -scores[*p]):
        (y, x, stride), raw = cells[cell], location[cell]
        centre, half = (
            (np.array([x, y]) + 0.5 + raw[[1, 0]]) * stride,
            np.exp(raw[[3, 2]] / 2) * 2 * stride,
        )
        box = (np.array([centre - half, centre + half]) / (width, height)).clip(0, 1) * size
        rivals = (other for label, other in kept if label == i)
        if (box[1] > box[0]).all() and all(overlap(box, other) <= 0.5 for other in rivals):
            kept.append((i, box))
            yield f"{labels[i]} {scores[cell, i]:.3f} " + " ".join(f"{v:.0f}" for v in box.flat)


def overlap(a, b):
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    return shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared + 1e-9)


def answer(image):
    outputs = {name: values[0] for name, values in run(image=frame(image)[None]).items()}
    if spec["task"] == "detection":
        found = found_objects(outputs["location"], outputs["score"], image.size)
        return "\n".join(found) or "nothing found"
    return "\n".join(chosen_labels(outputs["probabilities"])) or "not sure"


if source[0] == "--camera":
    import cv2

    camera = cv2.VideoCapture(int(source[1]) if source[1].isdecimal() else source[1])
    if not camera.isOpened():
        sys.exit(f"Cannot open the camera {source[1]}.")
    while (pixels := camera.read()[1]) is not None:
        # OpenCV gives blue, green, red. The model would answer for those too, but wrongly.
        print(answer(Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))), flush=True)
else:
    # Upright, and over white where it is clear.
    photo = ImageOps.exif_transpose(Image.open(source[0])).convert("RGBA")
    print(
        answer(Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB"))
    )
