"""What every kind of model offers once it is open: labels, and answers for photos."""

import abc
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels, abbreviate
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.spec import ModelSpec, Size
from keras_googlenet.images import decoding, framing
from keras_googlenet.inference import boxes
from keras_googlenet.inference.outputs import require_finite, to_probabilities


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One label's probability, and whether that is high enough for the model to be sure of it."""

    label: str
    probability: float
    sure: bool


class Predictor(abc.ABC):
    """A model of photos. Its methods can be called from several threads."""

    spec: ModelSpec
    batch_size = 1
    model_count = 1
    timed_runs = 50

    @property
    def labels(self) -> Labels:
        return self.spec.labels

    @property
    def size(self) -> Size:
        return self.spec.size

    def prepare(self, image: decoding.Source) -> Any:
        """Turns one photo into what `run` takes."""
        return framing.load_pixels(image, self.spec)

    @abc.abstractmethod
    def run(self, batch: Sequence[Any]) -> np.ndarray:
        """Returns each prepared photo's probabilities or, as in `inference/boxes.py`, its boxes."""

    def above(self, floor: float) -> Self:
        """Returns this model, with the boxes that score from `floor`."""
        other = copy.copy(self)
        other.spec = self.spec.replace(floor=floor)
        return other

    def confident(self) -> Self:
        """Returns this model, with no time spent on boxes that are under its threshold."""
        return self.above(0.999 * min(self.spec.sure_from))

    def joined(self, together: Predictor, members: Sequence[Predictor]) -> Predictor:
        """Returns the best form of an `Ensemble` whose first member this is."""
        return together

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """Returns how much each cell of the last feature map speaks for a class."""
        raise UsageError("--explain needs one bundle, .tflite or .keras file, on one crop.")

    def predict(self, image: decoding.Source, top: int = 5) -> list[Any]:
        """Returns a photo's likeliest classes as `Prediction`s, or its `Detection`s, best first.

        Args:
            image: A path, a file's bytes, a Pillow image, or uint8 RGB pixels of any size.
            top: How many classes to return.

        Raises:
            UnreadableImageError: If the photo cannot be decoded.
        """
        (row,) = self.confident().run([self.prepare(image)])
        if self.spec.has_boxes:
            return boxes.detections(row, self.spec, decoding.geometry(image)[0])
        return self.rank(row, top)

    def rank(self, row: np.ndarray, top: int) -> list[Prediction]:
        sure = row >= self.spec.sure_from
        order = np.argsort(-row, kind="stable")[:top]
        return [Prediction(self.labels[i], float(row[i]), bool(sure[i])) for i in order]

    def probabilities(self, sources: Any) -> Iterator[np.ndarray | decoding.UnreadableImageError]:
        """Yields each photo's row of `run`, or why it has none, in order and on all cores.

        Args:
            sources: One photo, in any form that `predict` takes, or an iterable of them.
        """

        def prepare(source: decoding.Source) -> Any:
            try:
                return self.prepare(source)
            except decoding.UnreadableImageError as error:
                return error

        def classify(chunk: Sequence[decoding.Source]) -> list[Any]:
            prepared = [prepare(source) for source in chunk]
            good = [item for item in prepared if not isinstance(item, Exception)]
            rows = iter(self.run(good) if good else ())
            return [item if isinstance(item, Exception) else next(rows) for item in prepared]

        chunks = itertools.batched([sources] if _is_one(sources) else sources, self.batch_size)  # noqa: B911
        return itertools.chain.from_iterable(map_in_order(classify, chunks))


def to_answers(outputs: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Returns what `Predictor.run` gives, from a batch of a model's outputs."""
    if not spec.has_boxes:
        return to_probabilities(outputs, spec)
    rows = require_finite(outputs)
    return np.stack([boxes.decode(x[:, :4], x[:, 4:], spec.size, spec.floor) for x in rows])


def _is_one(sources: object) -> bool:
    """A path, a file's bytes and a photo's array can all be iterated, but are not lists."""
    if isinstance(sources, np.ndarray):
        return sources.dtype.kind not in "OSU" and sources.ndim < 4
    return isinstance(sources, (str, bytes)) or not isinstance(sources, Iterable)


class Ensemble(Predictor):
    """Averages several models' probabilities, or their boxes.

    Raises:
        UsageError: If the models' labels differ.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members = members
        self.spec = members[0].spec
        self.model_count = sum(member.model_count for member in members)
        self.batch_size = max(member.batch_size for member in members)
        for member in members:
            if (member.labels, member.spec.task) != (self.labels, self.spec.task):
                raise UsageError(
                    "An ensemble's models need one task, and the same labels in order. One has "
                    f"{abbreviate(self.labels)}; another has {abbreviate(member.labels)}."
                )
        seen = [member.spec.seen for member in members if member.spec.seen is not None]
        self.spec = self.spec.replace(
            thresholds=tuple(np.mean([member.spec.sure_from for member in members], 0).tolist()),
            seen=b"".join(seen) if len(seen) == len(members) else None,
        )

    def prepare(self, image: decoding.Source) -> list[Any]:
        return [member.prepare(image) for member in self.members]

    def run(self, batch: Sequence[Any]) -> np.ndarray:
        inputs = zip(self.members, zip(*batch, strict=True), strict=True)
        answers = np.stack([member.run(prepared) for member, prepared in inputs], 1)
        return np.stack([*map(boxes.merge, answers)]) if self.spec.has_boxes else answers.mean(1)
