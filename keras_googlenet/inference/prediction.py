"""What every kind of model offers once it is open: labels, and probabilities for photos."""

import abc
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import Labels, abbreviate
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.images import decoding, framing


@dataclasses.dataclass(frozen=True)
class Prediction:
    label: str
    probability: float


class Predictor(abc.ABC):
    """A model that classifies photos. Its methods can be called from several threads."""

    labels: Labels
    size: framing.Size
    batch_size = 1

    def prepare(self, image: decoding.Source) -> Any:
        """Turns one photo into what `run` takes."""
        return framing.load_pixels(image, self.size)

    @abc.abstractmethod
    def run(self, batch: Sequence[Any]) -> np.ndarray:
        """Returns probabilities, (photos, classes), for prepared photos."""

    def activation_map(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """Returns how much each cell of the last feature map speaks for a class."""
        raise UsageError("--explain needs one bundle, .tflite or .keras file, on one crop.")

    def predict(self, image: decoding.Source, top: int = 5) -> list[Prediction]:
        """Returns a photo's likeliest classes, best first.

        Args:
            image: A path, a file's bytes, a Pillow image, or uint8 RGB pixels of any size.
            top: How many classes to return.

        Raises:
            UnreadableImageError: If the photo cannot be decoded.
        """
        return self.rank(self.run([self.prepare(image)])[0], top)

    def rank(self, probabilities: np.ndarray, top: int) -> list[Prediction]:
        order = np.argsort(-probabilities, kind="stable")[:top]
        return [Prediction(self.labels[index], float(probabilities[index])) for index in order]

    def probabilities(
        self, sources: Iterable[decoding.Source]
    ) -> Iterator[np.ndarray | decoding.UnreadableImageError]:
        """Yields each photo's probabilities, or why it has none, in order and on all cores."""

        def prepare(source: decoding.Source) -> Any:
            try:
                return self.prepare(source)
            except decoding.UnreadableImageError as error:
                return error

        def classify(chunk: list[decoding.Source]) -> list[Any]:
            prepared = [prepare(source) for source in chunk]
            good = [item for item in prepared if not isinstance(item, Exception)]
            rows = iter(self.run(good) if good else ())
            return [item if isinstance(item, Exception) else next(rows) for item in prepared]

        remaining = iter(sources)
        chunks = iter(lambda: list(itertools.islice(remaining, self.batch_size)), [])
        return itertools.chain.from_iterable(map_in_order(classify, chunks))


class Ensemble(Predictor):
    """Averages several models' probabilities.

    Raises:
        UsageError: If the models' labels differ.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members = members
        self.labels, self.size = members[0].labels, members[0].size
        self.batch_size = max(member.batch_size for member in members)
        for member in members:
            if member.labels != self.labels:
                raise UsageError(
                    "An ensemble's models need the same labels in the same order. One has "
                    f"{abbreviate(self.labels)}; another has {abbreviate(member.labels)}."
                )

    def prepare(self, image: decoding.Source) -> list[Any]:
        return [member.prepare(image) for member in self.members]

    def run(self, batch: Sequence[Any]) -> np.ndarray:
        inputs = zip(self.members, zip(*batch, strict=True), strict=True)
        return np.mean([member.run(prepared) for member, prepared in inputs], axis=0)


def as_probabilities(outputs: np.ndarray, slack: float = 0.02) -> np.ndarray:
    """Returns a model's outputs as they are if they are probabilities, and else their softmax."""
    if not np.isfinite(outputs).all():
        raise UsageError(
            "The model gives NaN or infinite outputs. Its training diverged: train it again."
        )
    if outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=slack):
        return outputs
    powers = np.exp(outputs - outputs.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))
