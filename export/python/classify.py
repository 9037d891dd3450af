"""Classifies a photo with a bundle's model.tflite, using only LiteRT, NumPy and Pillow.

    python classify.py BUNDLE/model.tflite PHOTO

It prints `LABEL PROBABILITY` for each label of the answer, or else `not sure`.
"""

import json
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

model, photo = sys.argv[1:]
with zipfile.ZipFile(model) as archive:
    labels = archive.read("labels.txt").decode().splitlines()
    if "spec.json" in archive.namelist():
        spec = json.loads(archive.read("spec.json"))
    else:  # Format 1 stored labels alone.
        thresholds = [(1 + 2 / len(labels)) / 3] * len(labels)
        spec = {"task": "classification", "framing": "centre", "thresholds": thresholds}
run = Interpreter(model).get_signature_runner()
_, height, width, _ = run.get_input_details()["image"]["shape"]

# Upright, and over white where it is clear.
image = ImageOps.exif_transpose(Image.open(photo)).convert("RGBA")
image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")

across, down = width, height
if spec["framing"] == "centre":
    scale = max(round(width * 256 / 224) / image.width, round(height * 256 / 224) / image.height)
    across, down = round(image.width * scale), round(image.height * scale)
left, top = (across - width) // 2, (down - height) // 2
box = np.array([(left, top), (left + width, top + height)]) * image.size / (across, down)
pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, tuple(box.ravel())))

(probabilities,) = run(image=pixels[None])["probabilities"]
ranked = np.argsort(-probabilities, kind="stable")[: None if spec["task"] == "multi-label" else 1]
chosen = [i for i in ranked if probabilities[i] >= spec["thresholds"][i]]
print("\n".join(f"{labels[i]} {probabilities[i]:.3f}" for i in chosen) or "not sure")
