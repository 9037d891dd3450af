"""Joins exact copies, near copies and the user's own groups into connected sets."""

import collections
import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from keras_googlenet.data.likeness import find_links
from keras_googlenet.data.photos import Photo

# A group with more of a class than this leaves too little to both train and validate on.
MOST_OF_A_CLASS = 0.8
LONG_BURST = 100

Pair = tuple[bytes, bytes]


class _Sets:
    """Disjoint sets of digests, each named by its lowest. The user's groups start out joined."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._parents = {photo.digest: photo.digest for photo in photos}
        self.sizes = dict.fromkeys(self._parents, 1)
        firsts: dict[Hashable, bytes] = {}
        for photo in photos:
            if photo.group is not None:
                self.join(firsts.setdefault(photo.group, photo.digest), photo.digest)

    def find(self, digest: bytes) -> bytes:
        while (parent := self._parents[digest]) != digest:
            self._parents[digest] = self._parents[parent]
            digest = parent
        return digest

    def join(self, first: bytes, second: bytes) -> None:
        low, high = sorted((self.find(first), self.find(second)))
        if low != high:
            self._parents[high] = low
            self.sizes[low] += self.sizes.pop(high)


def near_pairs(photos: Iterable[Photo], descriptors: Mapping[bytes, np.ndarray]) -> list[Pair]:
    """Returns pairs of digests that connect the near copies, the closest first."""
    labels = {photo.digest: photo.labels for photo in photos}
    if not (digests := sorted(labels)):
        return []
    rows = np.array([descriptors[d] for d in digests])
    links, scenes = find_links(rows, [labels[d] for d in digests])
    sets = _Sets([Photo("", None, digest=digest) for digest in digests])
    for link in scenes:
        sets.join(digests[link.first], digests[link.second])
    totals = collections.Counter(labels.values())
    # Colours that run through much of a large class are how the class looks, and not one scene.
    for link in scenes:
        digest = digests[link.first]
        if sets.sizes[sets.find(digest)] <= max(LONG_BURST, totals[labels[digest]] / 3):
            links.append(link)
    return [(digests[link.first], digests[link.second]) for link in sorted(links)]


def connect(photos: Sequence[Photo], pairs: Iterable[Pair]) -> dict[bytes, bytes]:
    """Maps each digest to the lowest digest of its connected set."""
    sets = _Sets(photos)
    for pair in pairs:
        sets.join(*pair)
    return {photo.digest: sets.find(photo.digest) for photo in photos}


def divisible(photos: Sequence[Photo], pairs: Sequence[Pair], share: float) -> list[Photo]:
    """Returns the photos in groups from which about `share` of each class can be held out.

    A connected set that is most of a class, such as its only video, is cut at its weakest links.
    Exact copies and the user's own groups are never cut.
    """
    whole = connect(photos, pairs)
    labels = {photo.digest: photo.labels or () for photo in photos}
    totals = collections.Counter(label for names in labels.values() for label in names)
    held = collections.Counter((whole[d], label) for d, names in labels.items() for label in names)
    sizes = collections.Counter(whole.values())
    # A class of two or three photos is no reason to cut up a scene that is mostly of other classes.
    largest = {
        group: share * count
        for (group, label), count in sorted(held.items(), key=lambda item: -item[1])
        if count > MOST_OF_A_CLASS * totals[label] and count > max(1, share * sizes[group])
    }
    if not totals and sizes:
        largest = {g: share * n for g, n in sizes.items() if n > MOST_OF_A_CLASS * len(whole)}
    sets = _Sets(photos)
    # The second pass takes in the scraps between full parts, which have twins on both sides.
    for room, scrap in ((1, 1), (1.5, 0.5)):
        for pair in pairs:
            small, large = sorted(sets.sizes[sets.find(digest)] for digest in pair)
            most = largest.get(whole[pair[0]], math.inf)
            if small <= scrap * most and small + large <= room * most:
                sets.join(*pair)
    return [dataclasses.replace(photo, group=sets.find(photo.digest)) for photo in photos]
