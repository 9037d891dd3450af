"""Classifies a photo with a bundle's model.tflite, using only LiteRT, NumPy and Pillow.

python classify.py BUNDLE/model.tflite PHOTO
"""

import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

model, photo = sys.argv[1:]
labels = zipfile.ZipFile(model).read("labels.txt").decode().splitlines()
run = Interpreter(model).get_signature_runner()
_, height, width, _ = run.get_input_details()["image"]["shape"]

# The model was measured on the centre 224/256 of the short side. It takes raw bytes.
image = ImageOps.exif_transpose(Image.open(photo)).convert("RGBA")
image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
margin = min(image.size) * 16 / 256
image = ImageOps.fit(
    ImageOps.crop(image, round(margin)), (width, height), Image.Resampling.BILINEAR
)

(probabilities,) = run(image=np.asarray(image)[None])["probabilities"]
print(labels[probabilities.argmax()], f"{probabilities.max():.3f}")
