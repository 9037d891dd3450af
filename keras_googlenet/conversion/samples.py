"""Draws pictures with known answers, with which an app developer can check an integration."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from keras_googlenet.core.files import write_json
from keras_googlenet.images import framing
from keras_googlenet.inference.classifier import Classifier

COUNT, DRAWN = 3, 16
EXPECTED_FILE = "expected.json"


def write_samples(model: Classifier, folder: Path) -> None:
    """Keeps the pictures on which the usual mistakes change the model's answer most."""
    random = np.random.default_rng(0)
    photos = [_draw(model.size, random) for _ in range(DRAWN)]
    inputs = [model.prepare(photo) for photo in photos]
    answers = model.run(inputs)
    mistakes = (
        [pixels[..., ::-1] for pixels in inputs],  # BGR
        [pixels ^ 128 for pixels in inputs],  # Signed bytes
        [np.asarray(photo.resize(model.size[::-1])) for photo in photos],  # No crop
    )
    changes = np.array([np.abs(model.run(wrong) - answers).max(1) for wrong in mistakes])
    chosen: list[int] = []
    for change in changes[:COUNT]:
        chosen.append(next(i for i in np.argsort(-change) if i not in chosen))
    folder.mkdir()
    rows = []
    for number, index in enumerate(chosen, 1):
        names = {"photo": f"{number}-photo.png", "input": f"{number}-input.png"}
        photos[index].save(folder / names["photo"])
        Image.fromarray(inputs[index]).save(folder / names["input"])
        label = model.labels[answers[index].argmax()]
        rows.append(names | {"label": label, "probabilities": answers[index].tolist()})
    write_json(folder / EXPECTED_FILE, rows)


def _draw(size: framing.Size, random: np.random.Generator) -> Image.Image:
    side = framing.resized_side(size)
    ground = Image.fromarray(random.integers(256, size=(3, 4, 3), dtype=np.uint8))
    image = ground.resize((side * 4 // 3, side), Image.Resampling.BICUBIC)
    for _ in range(random.integers(1, 12)):
        centre = tuple(random.uniform(0.1, 0.9, 2) * image.size)
        colour = tuple(random.integers(256, size=3).tolist())
        ImageDraw.Draw(image).circle(centre, side * random.uniform(0.04, 0.3), colour)
    return image
