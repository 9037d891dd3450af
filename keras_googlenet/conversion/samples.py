"""Writes pictures with known answers, with which an app developer can check an integration."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.core.files import write_json
from keras_googlenet.core.spec import FRAMINGS, ModelSpec
from keras_googlenet.images import framing
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference import boxes
from keras_googlenet.inference.lite import LiteModel

DRAWN, SHOWN_BOXES = 16, 5
EXPECTED_FILE = "expected.json"


def write_samples(model: LiteModel, folder: Path) -> None:
    """Keeps the pictures on which the usual mistakes change the model's answer most."""
    side = max(framing.covered(model.spec))
    photos = draw_pictures(DRAWN, (side, side * 4 // 3))
    inputs = [model.prepare(photo) for photo in photos]
    answers = model.run(inputs)
    (other,) = set(FRAMINGS) - {model.spec.framing}
    mistakes = (
        [pixels[..., ::-1] for pixels in inputs],  # BGR
        [pixels ^ 128 for pixels in inputs],  # Signed bytes
        [framing.load_pixels(photo, ModelSpec((), model.size, framing=other)) for photo in photos],
    )
    chosen: list[int] = []
    for wrong in mistakes:
        before, after = (np.log(_scores(rows) + 1e-3) for rows in (answers, model.run(wrong)))
        change = np.abs(after - before).max(1)
        chosen.append(next(i for i in np.argsort(-change) if i not in chosen))
    folder.mkdir()
    rows = []
    for number, index in enumerate(chosen, 1):
        names = {"photo": f"{number}-photo.png", "input": f"{number}-input.png"}
        Image.fromarray(photos[index]).save(folder / names["photo"])
        Image.fromarray(inputs[index]).save(folder / names["input"])
        rows.append(names | _expected(model, answers[index], photos[index]))
    write_json(folder / EXPECTED_FILE, rows)


def _scores(answers: np.ndarray) -> np.ndarray:
    return answers if answers.ndim == 2 else answers[..., boxes.SCORE_COLUMN]


def _expected(model: LiteModel, answer: np.ndarray, photo: np.ndarray) -> dict[str, object]:
    if model.spec.has_boxes:  # A drawn picture may hold no object, so faint boxes are given too.
        found = boxes.detections(answer, model.spec.replace(thresholds=(0,)), photo.shape[1::-1])
        return {"detections": [*map(vars, found[:SHOWN_BOXES])]}
    (best,) = model.rank(answer, 1)
    return {"label": best.label, "sure": best.sure, "probabilities": answer.tolist()}
