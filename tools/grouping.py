"""Times the data check, and its grouping step alone, on sets of growing size.

    python tools/grouping.py PHOTOS

PHOTOS holds class folders. The check runs on every tenth photo and on all. The grouping step runs
on synthetic descriptors: blends of these photos, in bursts of five.
"""

import argparse
import dataclasses
import hashlib
import resource
import time

import numpy as np

from keras_googlenet.data import groups, likeness
from keras_googlenet.data.inspection import HASHED_SIDE, inspect_photos
from keras_googlenet.data.neighbours import UNIT
from keras_googlenet.data.photos import Listing, Photo
from keras_googlenet.data.sources import list_photos
from keras_googlenet.data.splitting import hold_out, validation_share
from keras_googlenet.images.decoding import decode

BURST = 5


def time_check(listing: Listing, step: int) -> None:
    photos = listing.splits["train"][::step]
    start, cpu = time.perf_counter(), time.process_time()
    inspect_photos(dataclasses.replace(listing, splits={"train": photos}))
    print(f"check, {len(photos)} photos: {elapsed(start, cpu)}")


def time_grouping(real: np.ndarray, count: int) -> None:
    random = np.random.default_rng(0)
    photos: list[Photo] = []
    descriptors = {}
    for burst in range(count // BURST):
        centre = random.dirichlet([2] * 3) @ real[random.choice(len(real), 3)]
        centre *= random.lognormal(0, 0.5, likeness.LENGTH)
        frames = centre * random.normal(1, 0.1, (BURST, likeness.LENGTH))
        for part in np.split(frames, [likeness.LAYOUT_LENGTH], axis=1):
            part *= UNIT / np.linalg.norm(part, axis=1, keepdims=True)
        for frame in frames:
            digest = hashlib.sha256(str(len(photos)).encode()).digest()[:16]
            photos.append(Photo(str(burst), (str(burst % 10),), digest=digest))
            descriptors[digest] = frame.astype(np.int16)
    start, cpu = time.perf_counter(), time.process_time()
    pairs = groups.near_pairs(photos, descriptors)
    train, validation = hold_out(groups.divisible(photos, pairs, validation_share(count)))
    trained = {photo.name for photo in train}
    twins = sum(photo.name in trained for photo in validation)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"grouping, {count} descriptors: {elapsed(start, cpu)}, peak {peak} MiB, "
        f"{twins} of {len(validation)} validation photos have a twin in training"
    )


def elapsed(start: float, cpu: float) -> str:
    return f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--counts", type=int, nargs="*", default=[20_000, 200_000])
    arguments = parser.parse_args()
    listing = list_photos(arguments.photos)
    for step in (10, 1):
        time_check(listing, step)
    photos = listing.splits["train"]
    real = np.array([likeness.describe(decode(photo.source, HASHED_SIDE)) for photo in photos])
    for count in arguments.counts:
        time_grouping(real, count)


if __name__ == "__main__":
    main()
