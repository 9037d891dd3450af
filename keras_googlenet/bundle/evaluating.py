"""Scores models on labelled photos."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_googlenet.bundle.opening import Models, OpenOptions, open_ensemble
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import logger, track
from keras_googlenet.data import history, inspection
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.photos import Photo
from keras_googlenet.data.sources import list_photos
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks import task_of
from keras_googlenet.tasks.evaluation import Evaluation


def evaluate(
    models: Models,
    data: PathLike,
    options: OpenOptions | None = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    **fields: Any,
) -> Evaluation:
    """Scores a model, or the ensemble of several, on labelled photos.

    Args:
        models: Anything that `open_model` opens or returns, or a list of those.
        data: A folder, a CSV file or `"tfds:NAME"`. Its classes may be any subset of the model's.
        options: The settings as one record.
        split: `test`, `val` or `train`. The default is the first of these that exists. Without
            a `val` of its own, the data's is the slice that training holds out.
        data_dir: Where TFDS keeps its sets.
        **fields: Those of `OpenOptions`, such as `labels` or `crops`.
    """
    model = open_ensemble(models, dataclasses.replace(options or OpenOptions(), **fields))
    return score(model, *choose_photos(data, split, data_dir))


def choose_photos(
    data: PathLike, split: str | None, data_dir: PathLike | None
) -> tuple[list[Photo], str]:
    """Returns the labelled photos of a split, and its name."""
    listing, wanted = list_photos(data, data_dir), split and SPLITS.get(split.lower(), split)
    splits = listing.splits
    for finding in (each for each in listing.findings if each.kind in inspection.LEFT_OUT):
        logger.warning("%s is %s", abbreviate(finding.subjects), finding.detail)
    if wanted == "validation" and wanted not in splits:
        splits = inspection.inspect_photos(listing).splits
    labelled = {
        name: photos
        for name in inspection.PRECEDENCE
        if (photos := [photo for photo in splits.get(name, ()) if photo.labels is not None])
    }
    if not labelled:
        raise UsageError(
            f"Found no labelled photos in {data}. Scoring needs one folder a class, or boxes."
        )
    if (wanted := wanted or next(iter(labelled))) not in labelled:
        raise UsageError(f"{data} has no {wanted} split. It has: {', '.join(labelled)}.")
    # A set that is not split is not for that reason a training set.
    return labelled[wanted], wanted if len(splits) > 1 or wanted != "train" else "all"


def score(model: Predictor, photos: Sequence[Photo], split: str) -> Evaluation:
    """Answers for labelled photos, and notes which of them the model has learnt from."""
    task = task_of(model.spec)
    marks = task.marks(photos, model.labels)
    rows = list(track(model.probabilities(p.source for p in photos), "Evaluating", len(photos)))
    failed = {p.name: r for p, r in zip(photos, rows, strict=True) if not isinstance(r, np.ndarray)}
    read = np.array([photo.name not in failed for photo in photos])
    if not read.any():
        raise UsageError(f"None of the photos can be read. {next(iter(failed.values()))}")
    photos, learnt = [photo for photo in photos if photo.name not in failed], None
    if model.spec.seen is not None:
        digests = map_in_order(lambda photo: photo.digest or inspection.digest(photo), photos)
        learnt = history.learnt(model.spec.seen, digests)
    answers = np.array([row for row in rows if isinstance(row, np.ndarray)])
    skipped = {name: error.reason for name, error in failed.items()}
    return task.evaluation(
        model.spec, photos, marks[read], answers, split, learnt, skipped, model.model_count
    )
