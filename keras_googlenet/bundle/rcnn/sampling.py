"""Draws the regions that the classifier learns from."""

import dataclasses
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from keras_googlenet.core.labels import Labels
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import track
from keras_googlenet.data.inspection import Inspection, digest
from keras_googlenet.data.photos import Photo, Spool
from keras_googlenet.inference.boxes import overlaps, present, suppress
from keras_googlenet.regions.detector import OVERLAP, RegionDetector
from keras_googlenet.regions.geometry import offsets, warp
from keras_googlenet.regions.proposals import Proposer, working_copy
from keras_googlenet.tasks.detection.matching import (
    CROWD,
    KIND,
    ORDINARY,
    TRUE_LABEL,
    places_in_groups,
)
from keras_googlenet.training.dataset import Dataset

# A region is its object from the first overlap, and background under the second. Those between
# teach nothing sure.
POSITIVE, NEGATIVE, NEAR = 0.55, 0.4, 0.1
# Regions in all for each round of training, and their limits for one photo.
REGIONS, VALIDATION_REGIONS, PER_PHOTO = 14_000, 1500, (4, 32)
POSITIVE_SHARE = 0.4
# Mining scores this many of a photo's background regions for each one that it keeps.
MINED_FROM = 6


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Turns photos with boxes into warped regions with one label each.

    Attributes:
        data: The photos. A region stays in its photo's split.
        side: That of a warped region.
    """

    data: Dataset
    proposer: Proposer
    side: int
    seed: int
    spool: Spool = dataclasses.field(default_factory=Spool)

    @property
    def labels(self) -> Labels:
        """The classes, and last a name for the background that none of them has."""
        name = "background"
        while name in map(str.casefold, self.data.labels):
            name = f"({name})"
        return *self.data.labels, name

    def regions(self, miner: RegionDetector | None = None) -> Inspection:
        """Returns a data set. With a `miner`, half of the background is what fools it."""
        splits = {"test": list[Photo]()}
        for split, total in (("train", REGIONS), ("validation", VALIDATION_REGIONS)):
            photos = self.data.labelled(split)
            count = int(np.clip(total // len(photos), *PER_PHOTO))
            photos, helper = photos[: total // PER_PHOTO[0]], miner if split == "train" else None
            drawn = map_in_order(lambda p, n=count, m=helper: self._draw(p, n, m), photos)  # type: ignore[misc]
            drawn = track(drawn, "Mining regions" if miner else "Proposing regions", len(photos))
            splits[split] = [region for regions in drawn for region in regions]
        found = sum(map(len, splits.values()))
        inspection = self.data.inspection
        return Inspection(inspection.origin, self.labels, splits, (), found, False, inspection.root)

    def near_objects(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields warped training regions that lie on an object, each with its offsets to that."""
        photos = self.data.labelled("train")[:most]
        for photo in photos:
            image, regions, marks, random = self._open(photo, 0)
            objects = marks[marks[:, KIND] == ORDINARY]
            near = overlaps(regions, objects)
            close = np.flatnonzero(near.max(1, initial=0) >= POSITIVE)
            if len(close := random.permutation(close)[: -(-most // len(photos))]):
                pixels = warp(image, regions[close], (self.side,) * 2)
                wanted = offsets(regions[close], objects[near[close].argmax(1)])
                yield from zip(pixels, wanted, strict=True)

    def _open(
        self, photo: Photo, turn: int
    ) -> tuple[Image.Image, np.ndarray, np.ndarray, np.random.Generator]:
        image, (marks,) = working_copy(photo.source), self.data.marks([photo])
        return (
            image,
            self.proposer(image),
            marks,
            np.random.default_rng([self.seed, turn, *photo.digest]),
        )

    def _draw(self, photo: Photo, count: int, miner: RegionDetector | None) -> list[Photo]:
        image, regions, marks, random = self._open(photo, bool(miner))
        objects = marks[marks[:, KIND] == ORDINARY]
        regions = np.concatenate([objects[:, :4], regions])
        near = overlaps(regions, objects)
        nearest = overlaps(regions, marks, marks[:, KIND] == CROWD).max(1, initial=0)
        positives = random.permutation(np.flatnonzero(near.max(1, initial=0) >= POSITIVE))
        owners = near[positives].argmax(1) if len(positives) else positives
        # Objects take turns, or the large ones would have all of the regions.
        order = np.argsort(places_in_groups(owners), kind="stable")[: round(POSITIVE_SHARE * count)]
        labels = [*objects[owners[order], TRUE_LABEL].astype(int).tolist()]

        # Parts of objects and loose boxes take turns with all else, since they are what misleads.
        negatives = random.permutation(np.flatnonzero(nearest < NEGATIVE))
        negatives = negatives[
            np.argsort(places_in_groups(nearest[negatives] >= NEAR), kind="stable")
        ]
        wanted = count - len(order)
        if miner:
            hard = _hardest(miner, image, regions, negatives[: MINED_FROM * wanted // 2])
            negatives = np.array([*dict.fromkeys([*hard[: wanted // 2], *negatives])], int)
        chosen = np.concatenate([positives[order], negatives[:wanted]])
        labels += [len(self.labels) - 1] * (len(chosen) - len(labels))
        warped = warp(image, regions[chosen], (self.side,) * 2)
        return [self._store(photo, *pair) for pair in zip(warped, labels, strict=True)]

    def _store(self, photo: Photo, pixels: np.ndarray, label: int) -> Photo:
        Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
        region = Photo(photo.name, (self.labels[label],), self.spool.add(file.getvalue()))
        return dataclasses.replace(region, digest=digest(region) or b"", group=photo.group)


def _hardest(
    miner: RegionDetector, image: Image.Image, regions: np.ndarray, pool: np.ndarray
) -> list[int]:
    """Returns background regions by how much they look like objects, one for each place."""
    scores = 1 - miner.outputs(image, regions[pool])[:, len(miner.labels)] + 1e-6
    rows = np.column_stack([regions[pool], scores, pool])[np.argsort(-scores, kind="stable")]
    return [int(index) for index in present(suppress(rows, OVERLAP, by_class=False))[:, -1]]
