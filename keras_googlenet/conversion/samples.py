"""Writes pictures with known answers, with which an app developer can check an integration."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.core.files import write_json
from keras_googlenet.core.spec import FRAMINGS
from keras_googlenet.images import framing
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference.classifier import Classifier

DRAWN = 16
EXPECTED_FILE = "expected.json"


def write_samples(model: Classifier, folder: Path) -> None:
    """Keeps the pictures on which the usual mistakes change the model's answer most."""
    side = max(framing.covered(model.spec))
    photos = draw_pictures(DRAWN, (side, side * 4 // 3))
    inputs = [model.prepare(photo) for photo in photos]
    answers = model.run(inputs)
    (other,) = set(FRAMINGS) - {model.spec.framing}
    mistakes = (
        [pixels[..., ::-1] for pixels in inputs],  # BGR
        [pixels ^ 128 for pixels in inputs],  # Signed bytes
        [framing.load_pixels(photo, model.spec.replace(framing=other)) for photo in photos],
    )
    chosen: list[int] = []
    for wrong in mistakes:
        change = np.abs(np.log(model.run(wrong) + 1e-3) - np.log(answers + 1e-3)).max(1)
        chosen.append(next(i for i in np.argsort(-change) if i not in chosen))
    folder.mkdir()
    rows = []
    for number, index in enumerate(chosen, 1):
        names = {"photo": f"{number}-photo.png", "input": f"{number}-input.png"}
        Image.fromarray(photos[index]).save(folder / names["photo"])
        Image.fromarray(inputs[index]).save(folder / names["input"])
        (best,) = model.rank(answers[index], 1)
        answer = {"label": best.label, "sure": best.sure, "probabilities": answers[index].tolist()}
        rows.append(names | answer)
    write_json(folder / EXPECTED_FILE, rows)
