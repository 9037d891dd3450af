"""Holds a validation slice out of the training photos."""

import collections
from collections.abc import Hashable, Sequence

from keras_googlenet.data.photos import Photo

Split = tuple[list[Photo], list[Photo]]


def validation_share(count: int) -> float:
    """20% of a small set, down to 10% of a large, and no more than 20,000 photos."""
    return min(max(300 / max(count, 1), 0.1), 0.2, 20_000 / max(count, 1))


def hold_out(photos: Sequence[Photo]) -> Split:
    """Returns the training photos and about `validation_share` of each label, in whole groups.

    The choice goes by the photos' hashes, so it needs no seed, and adding photos moves few of the
    others. Every label stays in training, and one in two groups is on both sides unless that would
    take another out of training. Unlabelled photos are held out only if there are no others.
    """
    usable = [photo for photo in photos if photo.labels is not None] or photos
    groups: dict[Hashable, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for _, photo in sorted({photo.digest: photo for photo in usable}.items()):
        groups[_group(photo)].update(photo.labels or ("",))
    totals: collections.Counter[str] = collections.Counter()
    holders = collections.defaultdict(list)
    for group, counts in groups.items():
        totals.update(counts)
        for label in counts:
            holders[label].append(group)

    share = validation_share(len(usable))
    wanted = {label: max(1, round(share * total)) for label, total in totals.items()}
    held: collections.Counter[str] = collections.Counter()
    chosen = set()

    def gain(group: Hashable) -> int:
        return sum(
            abs(wanted[label] - held[label]) - abs(wanted[label] - held[label] - count)
            for label, count in groups[group].items()
        )

    def can_spare(group: Hashable) -> bool:
        return group not in chosen and all(
            held[label] + count < totals[label] for label, count in groups[group].items()
        )

    def take(group: Hashable) -> None:
        chosen.add(group)
        held.update(groups[group])

    # Rare labels choose first, while the common ones that they appear with still have room.
    for label in sorted(totals, key=lambda label: (totals[label], label)):
        for group in holders[label]:
            if held[label] < wanted[label] and can_spare(group) and gain(group) > 0:
                take(group)
        # A few stray photos beside long videos are too few to measure the class on.
        if 2 * held[label] < wanted[label] and (spare := list(filter(can_spare, holders[label]))):
            best = max(spare, key=gain)
            if not held[label] or 2 * groups[best][label] < totals[label]:
                take(best)
    out = {photo.digest for photo in usable if _group(photo) in chosen}
    return [p for p in photos if p.digest not in out], [p for p in photos if p.digest in out]


def hold_out_format_1(photos: Sequence[Photo]) -> Split:
    """The split of format-1 training folders, which resume only if this never changes."""
    share = validation_share(len(photos))
    by_class = collections.defaultdict(set)
    for photo in photos:
        by_class[photo.labels].add(photo.digest)
    out: set[bytes] = set()
    for digests in by_class.values():
        out.update(sorted(digests)[: min(max(1, round(share * len(digests))), len(digests) - 1)])
    return [p for p in photos if p.digest not in out], [p for p in photos if p.digest in out]


def _group(photo: Photo) -> Hashable:
    return photo.digest if photo.group is None else photo.group
