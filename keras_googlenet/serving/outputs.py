"""Gives what the SavedModel's signatures give, and their shapes, from a `.tflite`'s answers."""

from collections.abc import Sequence

import numpy as np

from keras_googlenet.conversion import signatures
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.inference import boxes
from keras_googlenet.serving.endpoint import Json, Outputs

type Tensors = dict[str, Json]


def tensor(dtype: str, *shape: int) -> Json:
    dimensions = [{"size": str(size), "name": ""} for size in (-1, *shape)]
    return {"dtype": f"DT_{dtype}", "tensor_shape": {"dim": dimensions, "unknown_rank": False}}


def photo_signatures(spec: ModelSpec) -> dict[str, Tensors]:
    """Returns the outputs of each signature that takes photos."""
    top = -1 if spec.has_boxes else min(signatures.TOP, len(spec.labels))
    answer = {"labels": tensor("STRING", top), "scores": tensor("FLOAT", top)}
    if spec.has_boxes:
        answer |= {"boxes": tensor("FLOAT", top, 4), "count": tensor("INT32")}
        every = {signatures.CANDIDATES: tensor("FLOAT", boxes.MAX_DETECTIONS, 6)}
        return {
            signatures.BYTES: answer,
            signatures.PIXELS: answer | every,
            signatures.CANDIDATES: every | {"labels": tensor("STRING", boxes.MAX_DETECTIONS)},
        }
    classes = {"classes": answer["labels"], "scores": answer["scores"]}
    answer |= {"probabilities": tensor("FLOAT", len(spec.labels)), "sure": tensor("BOOL")}
    return {signatures.BYTES: answer, signatures.PIXELS: answer, signatures.CLASSIFY: classes}


def outputs_for(
    signature: str, answers: np.ndarray, sides: Sequence[tuple[int, int]], spec: ModelSpec
) -> Outputs:
    """Takes a batch's answers, and each photo's width and height."""
    labels = np.array(spec.labels, object)
    if not spec.has_boxes:
        best = np.argsort(-answers, kind="stable")[:, : signatures.TOP]
        scores, sure = np.take_along_axis(answers, best, 1), (answers >= spec.sure_from).any(1)
        return {"probabilities": answers, "labels": labels[best], "scores": scores, "sure": sure}
    every = {} if signature == signatures.BYTES else {signatures.CANDIDATES: answers}
    if signature == signatures.CANDIDATES:
        return every | {"labels": labels[answers[..., boxes.LABEL_COLUMN].astype(int)]}
    found = [boxes.confident(answer, spec) for answer in answers]
    count = np.array([*map(len, found)])
    rows = np.stack([np.pad(each, ((0, count.max() - len(each)), (0, 0))) for each in found])
    scores = rows[..., boxes.SCORE_COLUMN]
    return every | {
        "boxes": rows[..., :4] * np.tile(sides, 2)[:, None],
        "labels": np.where(scores > 0, labels[rows[..., boxes.LABEL_COLUMN].astype(int)], ""),
        "scores": scores,
        "count": count,
    }
