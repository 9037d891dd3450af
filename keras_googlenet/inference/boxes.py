"""From a detector's raw outputs to boxes.

A photo's answer is `MAX_DETECTIONS` rows, best first and padded with zeros: left, top, right and
bottom as shares of the photo, the score, and the label's index.
"""

import dataclasses
import functools
import math

import numpy as np

from keras_googlenet.core.spec import ModelSpec, Size
from keras_googlenet.inference.outputs import sigmoid

LOCATION, SCORE = OUTPUTS = ("location", "score")
STRIDES = (8, 16, 32)
ANCHOR_CELLS = 4
# Raw y, x, height and width are divided by these, which gives them like ranges for int8.
SCALES = (4.0, 4.0, 2.0, 2.0)
MAX_CANDIDATES, MAX_DETECTIONS = 1000, 300
OVERLAP, MEDIAPIPE_OVERLAP = 0.5, 0.3
SCORE_COLUMN, LABEL_COLUMN = 4, 5


@dataclasses.dataclass(frozen=True)
class Detection:
    """One object. `box` is its left, top, right and bottom, in pixels of the upright photo."""

    label: str
    score: float
    box: tuple[float, float, float, float]


@functools.cache
def anchors(size: Size) -> np.ndarray:
    """Returns each cell's centre y and x, height and width, as shares, in output order."""
    levels = []
    for stride in STRIDES:
        centres = (
            np.mgrid[: size[0] // stride, : size[1] // stride].reshape(2, -1).T + 0.5
        ) * stride
        levels.append(np.hstack([centres, np.full_like(centres, ANCHOR_CELLS * stride)]))
    return (np.concatenate(levels) / (size * 2)).astype(np.float32)


def corners[Array](location: Array, cells: Array, library: object = np) -> list[Array]:
    """Decodes raw boxes to left, top, right and bottom, in NumPy or in `keras.ops`."""
    raw, cell = ([array[..., i] for i in range(4)] for array in (location, cells))  # type: ignore[index]
    y, x = (cell[i] + raw[i] / SCALES[i] * cell[2 + i] for i in (0, 1))
    height, width = (library.exp(raw[i] / SCALES[i]) * cell[i] / 2 for i in (2, 3))  # type: ignore[attr-defined]
    return [x - width, y - height, x + width, y + height]


def logit(score: float) -> float:
    return math.log(score / (1 - score)) if 0 < score < 1 else math.copysign(math.inf, score - 0.5)


def decode(location: np.ndarray, logits: np.ndarray, size: Size, floor: float) -> np.ndarray:
    """Returns one photo's answer: the boxes that score over `floor` and survive suppression."""
    return suppress(_candidates(location, logits, size, floor))


def decode_as_mediapipe(raw: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Follows its rule: each cell's best class alone, and suppression across classes."""
    logits = raw[:, 4:]
    best = np.where(np.arange(logits.shape[1]) == logits.argmax(1)[:, None], logits, -np.inf)
    return suppress(
        _candidates(raw[:, :4], best, spec.size, spec.floor), MEDIAPIPE_OVERLAP, by_class=False
    )


def _candidates(location: np.ndarray, logits: np.ndarray, size: Size, floor: float) -> np.ndarray:
    flat = logits.ravel()
    found = np.flatnonzero(flat >= logit(floor))
    found = found[np.argsort(-flat[found], kind="stable")[:MAX_CANDIDATES]]
    cells, labels = np.divmod(found, logits.shape[1])
    boxes = np.stack(corners(location[cells], anchors(size)[cells]), 1).clip(0, 1)
    rows = np.column_stack([boxes, sigmoid(flat[found]), labels.astype(np.float32)])
    return np.asarray(rows[areas(rows) > 0])  # The others lie wholly outside the photo.


def suppress(rows: np.ndarray, overlap: float = OVERLAP, by_class: bool = True) -> np.ndarray:
    """Drops each of the sorted rows that overlaps a better one, and pads the rest to an answer."""
    kept = np.ones(len(rows), bool)
    kinds = rows[:, LABEL_COLUMN] * by_class
    for members in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        kept[members] = survivors(rows[members], overlap)
    answer, best = np.zeros((MAX_DETECTIONS, 6), np.float32), rows[kept][:MAX_DETECTIONS]
    answer[: len(best)] = best
    return answer


def survivors(rows: np.ndarray, overlap: float) -> np.ndarray:
    """Tells which boxes overlap no earlier survivor by more than `overlap`."""
    clear, alive = overlaps(rows, rows) <= overlap, np.ones(len(rows), bool)
    for place in range(len(rows)):
        if alive[place]:
            alive[place + 1 :] &= clear[place, place + 1 :]
    return alive


def overlaps(first: np.ndarray, second: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Returns each pair's intersection over union; for a crowd, over the first box's area."""
    width, height = (
        np.minimum.outer(first[:, i + 2], second[:, i + 2])
        - np.maximum.outer(first[:, i], second[:, i])
        for i in (0, 1)
    )
    shared, own = width.clip(0) * height.clip(0), areas(first)[:, None]
    return np.asarray(shared / (np.where(crowd, own, own + areas(second) - shared) + 1e-20))


def class_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the overlaps of two answers' rows, or 0 where their classes differ."""
    same = first[:, LABEL_COLUMN, None] == second[:, LABEL_COLUMN]
    return np.asarray(overlaps(first, second) * same)


def areas(rows: np.ndarray) -> np.ndarray:
    return np.asarray((rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1]))


def present(answer: np.ndarray) -> np.ndarray:
    return np.asarray(answer[answer[:, SCORE_COLUMN] > 0])


def confident(answer: np.ndarray, spec: ModelSpec) -> np.ndarray:
    rows = present(answer)
    needed = np.array(spec.sure_from, np.float32)[rows[:, LABEL_COLUMN].astype(int)]
    return np.asarray(rows[rows[:, SCORE_COLUMN] >= needed])


def detections(answer: np.ndarray, spec: ModelSpec, photo: tuple[int, int]) -> list[Detection]:
    """Returns the boxes over the threshold, for a photo of this width and height."""
    width, height = photo
    return [
        Detection(spec.labels[int(label)], score, (a * width, b * height, c * width, d * height))
        for a, b, c, d, score, label in confident(answer, spec).tolist()
    ]


def merge(answers: np.ndarray) -> np.ndarray:
    """Averages several models' answers to a photo. A model that lacks a box gives it a 0."""
    members = [*map(present, answers)]
    every = np.concatenate(members)
    merged = present(suppress(every[np.argsort(-every[:, SCORE_COLUMN], kind="stable")]))
    total, weight = np.zeros_like(merged[:, :4]), np.zeros(len(merged))
    for rows in filter(len, members):
        near = class_overlaps(merged, rows)
        nearest = rows[near.argmax(1)]
        scores = nearest[:, SCORE_COLUMN] * (near.max(1) > OVERLAP)
        total, weight = total + scores[:, None] * nearest[:, :4], weight + scores
    merged[:, :4], merged[:, SCORE_COLUMN] = (
        total / (weight[:, None] + 1e-20),
        weight / len(members),
    )
    return suppress(merged[np.argsort(-merged[:, SCORE_COLUMN], kind="stable")], overlap=1)
