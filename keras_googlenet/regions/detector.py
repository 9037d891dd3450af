"""The whole pipeline as one `Predictor`, and the file that holds it.

That file is the region classifier's `.tflite`. Its archive also holds `rcnn.json` and the network
that proposes boxes. The classifier gives each class's probability, then the background's, then,
with box regression, four offsets.
"""

import copy
import io
import itertools
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from keras_googlenet.core.archives import REGIONS_FILE, read_member
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import LabelSource
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.spec import BOXES_LAYER, Hints, ModelSpec, settle, stored_spec
from keras_googlenet.core.workspace import parse_versioned
from keras_googlenet.images import decoding
from keras_googlenet.inference import boxes
from keras_googlenet.inference.lite import LiteModel, read_model
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.regions import geometry
from keras_googlenet.regions.proposals import Proposer, require_opencv, working_copy

PROPOSER_FILE = "proposer.tflite"
# R-CNN's limit. Regions crowd around an object far more than a single-shot detector's boxes.
OVERLAP = 0.3
CHUNK = 32


class RegionDetector(Predictor):
    """An R-CNN bundle, as `open_model` opens it.

    Attributes:
        classifiers: Their scores and offsets are averaged over the same regions.
        regression: Whether to apply the offsets, if there are any.
    """

    timed_runs = 3

    def __init__(
        self, spec: ModelSpec, classifiers: Sequence[LiteModel], proposer: Proposer
    ) -> None:
        require_opencv()
        self.spec, self.classifiers, self.proposer = spec, classifiers, proposer
        self.model_count, self.regression = len(classifiers), True

    @classmethod
    def read(cls, content: bytes, name: object, hints: Hints) -> RegionDetector:
        stored = read_member(content, REGIONS_FILE) or b""
        classifier, settings = LiteModel(content), parse_versioned(stored, name)
        carried = stored_spec(tuple(settings["labels"]), stored, name)
        spec = settle(name, classifier.size, len(carried.labels), BOXES_LAYER, carried, hints)
        network = read_member(content, PROPOSER_FILE)
        proposer = Proposer(settings["proposals"], LiteModel(network) if network else None)
        return cls(spec, [classifier], proposer)

    def to_bytes(self) -> bytes:
        (classifier,), network = self.classifiers, self.proposer.network
        settings = {"labels": self.labels, "proposals": self.proposer.setting}
        file = io.BytesIO(classifier.content)
        with zipfile.ZipFile(file, "a") as archive:
            stored = json.dumps(json.loads(self.spec.to_json()) | settings)
            archive.writestr(zipfile.ZipInfo(REGIONS_FILE), stored)
            if network:
                archive.writestr(zipfile.ZipInfo(PROPOSER_FILE), network.content)
        return file.getvalue()

    def joined(self, together: Predictor, members: Sequence[Predictor]) -> Predictor:
        if not all(isinstance(member, RegionDetector) for member in members):
            return together
        ensemble = copy.copy(self)
        ensemble.spec, ensemble.model_count = together.spec, together.model_count
        ensemble.classifiers = [c for member in members for c in vars(member)["classifiers"]]
        return ensemble

    def prepare(self, image: decoding.Source) -> Image.Image:
        return working_copy(image)

    def run(self, batch: Sequence[Image.Image]) -> np.ndarray:
        proposed = ((image, self.proposer(image)) for image in batch)
        return np.stack(
            [self.answer(found, self.outputs(image, found)) for image, found in proposed]
        )

    def outputs(self, image: Image.Image, regions: np.ndarray) -> np.ndarray:
        """Returns each region's probabilities and offsets, averaged over the classifiers."""
        width = len(self.labels) + 1

        def classify(places: tuple[int, ...]) -> np.ndarray:
            part = regions[[*places]]
            warped = {
                size: geometry.warp(image, part, size)
                for size in {c.size for c in self.classifiers}
            }
            every = [classifier.run(warped[classifier.size]) for classifier in self.classifiers]
            moves = [rows[:, width:] for rows in every if rows.shape[1] > width]
            scores = np.mean([rows[:, :width] for rows in every], 0)
            return np.hstack([scores, np.mean(moves or [np.zeros((len(part), 4))], 0)])

        chunks = itertools.batched(range(len(regions)), CHUNK, strict=False)
        return np.concatenate([np.zeros((0, width + 4)), *map_in_order(classify, chunks)])

    def answer(self, regions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Suppresses each class's overlapping regions."""
        scores = outputs[:, : len(self.labels)]
        places, labels = np.nonzero(scores >= self.spec.floor)
        order = np.argsort(-scores[places, labels], kind="stable")[: 2 * boxes.MAX_CANDIDATES]
        places, labels = places[order], labels[order]
        corners = geometry.moved(regions[places], outputs[places, -4:] * self.regression)
        return boxes.suppress(np.column_stack([corners, scores[places, labels], labels]), OVERLAP)


def open_tflite(
    model: Path, labels: LabelSource | None = None, threads: int = 1, **hints: object
) -> Predictor:
    """Opens a `.tflite` or its folder as whatever it holds."""
    if read_member(content := read_model(model), REGIONS_FILE) is None:
        return LiteModel(model, labels, threads, **hints)  # type: ignore[arg-type]
    try:
        return RegionDetector.read(content, model, Hints(labels, **hints))  # type: ignore[arg-type]
    except (KeyError, TypeError) as error:
        raise UsageError(f"{model} has a damaged {REGIONS_FILE}. Copy it again.") from error
