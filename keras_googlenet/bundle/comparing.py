"""Compares two models on the same photos."""

import dataclasses
import math
from typing import Any

import numpy as np

from keras_googlenet.bundle.evaluating import choose_photos, score
from keras_googlenet.bundle.locating import locate_model, stored_megabytes
from keras_googlenet.bundle.opening import Model, OpenOptions, open_among
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import known_classes
from keras_googlenet.inference.latency import inference, time_interleaved
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks.evaluation import Evaluation

NOISE_LEVEL = 0.05


@dataclasses.dataclass(frozen=True)
class Side:
    """One model's results.

    Attributes:
        wins: The photos on which it makes fewer mistakes.
        latency_ms: Its median for one photo, timed in turns with the other's.
        size_mb: None for a server or a model in memory.
    """

    evaluation: Evaluation
    wins: list[str]
    latency_ms: float
    size_mb: float | None


@dataclasses.dataclass(frozen=True)
class Contest:
    """The result of `compare`.

    Attributes:
        p_value: How often two equal models would differ so much, by the exact sign test.
        left_out: How many photos were passed over, for each reason.
    """

    old: Side
    new: Side
    p_value: float
    left_out: dict[str, int]

    @property
    def better(self) -> str | None:
        """`old` or `new`, or None if the difference may be noise."""
        if self.p_value >= NOISE_LEVEL:
            return None
        return "new" if len(self.new.wins) > len(self.old.wins) else "old"

    def summary(self) -> dict[str, Any]:
        sides = {
            name: side.evaluation.summary()
            | {k: v for k, v in vars(side).items() if k != "evaluation"}
            for name, side in (("old", self.old), ("new", self.new))
        }
        verdict = {"p_value": self.p_value, "noise": not self.better, "better": self.better}
        return {"count": self.old.evaluation.count, "left_out": self.left_out} | sides | verdict


def compare(
    old: Model,
    new: Model,
    data: PathLike,
    options: OpenOptions | None = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    **fields: Any,
) -> Contest:
    """Scores and times two models on the same photos. The arguments are those of `evaluate`.

    Photos that would favour one model are left out, unless that leaves none: those that either
    has learnt from, and those of a class that only one knows.
    """
    options = dataclasses.replace(options or OpenOptions(), **fields)
    models = [open_among(model, options, 2) for model in (old, new)]
    if models[0].spec.task != models[1].spec.task:
        raise UsageError(f"One is a {models[0].spec.task} model, and one a {models[1].spec.task}.")
    photos, split = choose_photos(data, split, data_dir)
    names = {label for photo in photos for label in photo.labels or ()}
    first, second = (known_classes(names, model.labels) for model in models)
    shared = [photo for photo in photos if not (first ^ second).intersection(photo.labels or ())]
    results = [score(model, shared or photos, split) for model in models]

    # A server may refuse a file that another model reads.
    spoilt = {name for result in results for name in result.skipped}
    learnt = {
        photo.name for r in results if r.learnt is not None for photo in r.part(r.learnt).photos
    }
    learnt = learnt if len(learnt | spoilt) < len(shared) else set()
    spoilt |= learnt
    results = [r.part(np.array([photo.name not in spoilt for photo in r.photos])) for r in results]
    only = results[0].errors < results[1].errors, results[1].errors < results[0].errors
    calls = [inference(model, results[0].photos[0].source) for model in models]
    times = time_interleaved(calls, min(model.timed_runs for model in models))
    sides = [
        Side(result, [photo.name for photo in result.part(wins).photos], time.p50_ms, _size(given))
        for result, wins, time, given in zip(results, only, times, (old, new), strict=True)
    ]
    # Near copies are one piece of evidence, where the data says which they are.
    votes = np.bincount(results[0].groups, only[1].astype(int) - only[0])
    left_out = {"trained_on": len(learnt), "unshared_class": len(photos) - len(shared)}
    return Contest(sides[0], sides[1], sign_test(votes), left_out)


def sign_test(votes: np.ndarray) -> float:
    wins, losses = int((votes > 0).sum()), int((votes < 0).sum())
    tosses = wins + losses
    tail = sum(math.comb(tosses, heads) for heads in range(min(wins, losses) + 1))
    return float(min(1, 2 * tail / 2**tosses))


def _size(model: Model) -> float | None:
    on_disk = not isinstance(model, Predictor) and "://" not in str(model)
    return stored_megabytes(locate_model(str(model))) if on_disk else None
