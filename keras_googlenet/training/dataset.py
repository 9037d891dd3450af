"""A checked data set, and the batches that training and scoring read from it."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from keras_googlenet.core.labels import abbreviate
from keras_googlenet.core.parallel import core_count, map_in_order
from keras_googlenet.core.progress import logger, track
from keras_googlenet.data.cache import PhotoCache
from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo
from keras_googlenet.data.sources import check_data
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.images.framing import Size
from keras_googlenet.inference.prediction import Predictor


class Dataset:
    """Photos in `train`, `validation` and `test` splits. Get one from `load_dataset`.

    The pipelines give `(pixels, label)`: float32 RGB 0-255, and an index into `labels`. They
    stream from disk.
    """

    def __init__(
        self,
        inspection: Inspection,
        image_size: int,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self.inspection = inspection
        self.labels = inspection.labels
        self.splits = inspection.splits
        self.size = (image_size, image_size)
        self.batch_size, self.augmentation, self.seed = batch_size, augmentation, seed
        self._indices: dict[str | None, int] = {
            label: index for index, label in enumerate(self.labels)
        }
        self._cache = PhotoCache()

    @functools.cached_property
    def train(self) -> tf.data.Dataset:
        """One epoch of random views, in a new order and with new views each time it is read."""
        self.inspection.require_trainable()
        photos, epochs = self.labelled("train"), itertools.count()

        def draws() -> Iterator[np.ndarray]:
            order = _draws(len(photos), self.seed, next(epochs))
            yield from np.split(order, range(self.batch_size, len(order), self.batch_size))

        batches = self._pipeline(
            draws, self._viewer(photos, self.size, self.augmentation), self.size
        )
        return batches.apply(
            tf.data.experimental.assert_cardinality(-(-len(photos) // self.batch_size))
        )

    @functools.cached_property
    def validation(self) -> tf.data.Dataset:
        return self.centre_crops(self.labelled("validation"), self.size)

    @functools.cached_property
    def test(self) -> tf.data.Dataset | None:
        photos = self.labelled("test")
        return self.centre_crops(photos, self.size) if photos else None

    @property
    def class_counts(self) -> list[int]:
        """The training photos of each class."""
        counts = collections.Counter(
            label for p in self.splits["train"] for label in p.labels or ()
        )
        return [counts[label] for label in self.labels]

    @property
    def class_weights(self) -> dict[int, float]:
        """Weights for `fit` that lift rare classes, by the root of their rarity. They average 1."""
        counts = self.class_counts
        scale = sum(counts) / sum(count**0.5 for count in counts)
        return {index: scale / count**0.5 for index, count in enumerate(counts) if count}

    def labelled(self, split: str) -> list[Photo]:
        return [photo for photo in self.splits[split] if photo.labels is not None]

    def random_views(
        self,
        photos: Sequence[Photo],
        size: Size,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        first_batch: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> tf.data.Dataset:
        """Returns an endless stream of full batches, which depends only on the arguments.

        Args:
            photos: Each is shown once before any is shown again. Without a class, its label is -1.
            size: The views' height and width.
            batch_size: The views in a batch, over all shards.
            augmentation: How views are drawn.
            seed: Fixes the order and the views.
            first_batch: Where in the stream to start, to resume a run.
            shard: This reader's index and the number of readers, which divide each batch.
        """

        def draws() -> Iterator[np.ndarray]:
            first_round, skip = divmod(first_batch * batch_size, len(photos))
            rounds = (_draws(len(photos), seed, i) for i in itertools.count(first_round))
            rows = itertools.islice(itertools.chain.from_iterable(rounds), skip, None)
            while True:
                yield np.stack(list(itertools.islice(rows, batch_size)))[shard[0] :: shard[1]]

        return self._pipeline(draws, self._viewer(photos, size, augmentation), size)

    def centre_crops(
        self, photos: Sequence[Photo], size: Size, batch_size: int | None = None
    ) -> tf.data.Dataset:
        """Returns each photo once, in order, as `predict` would see it."""
        step = batch_size or self.batch_size
        batches = np.split(np.arange(len(photos))[:, None], range(step, len(photos), step))

        def load(index: int) -> tuple[np.ndarray, Photo]:
            return self._cache.for_scoring(photos[index], size), photos[index]

        pipeline = self._pipeline(lambda: iter(batches), load, size)
        return pipeline.apply(tf.data.experimental.assert_cardinality(len(batches)))

    def probabilities(self, model: Predictor, photos: Sequence[Photo]) -> Iterator[np.ndarray]:
        """Yields a model's answers, without decoding a large photo a second time."""
        chunks = (photos[i : i + model.batch_size] for i in range(0, len(photos), model.batch_size))
        answers = map_in_order(
            lambda chunk: model.run([self._cache.for_scoring(p, model.size) for p in chunk]), chunks
        )
        return track(itertools.chain.from_iterable(answers), "Scoring", len(photos))

    def calibration_photos(self, count: int, size: Size) -> np.ndarray:
        """Returns centre crops of training photos as uint8, taking from each class in turn."""
        turns: collections.Counter[str | None] = collections.Counter()

        def turn(photo: Photo) -> int:
            turns[photo.labels] += 1
            return turns[photo.labels] if photo.labels else turns[None] // max(len(self.labels), 1)

        chosen = sorted(self.splits["train"], key=turn)[:count]
        return np.stack(
            list(map_in_order(lambda photo: self._cache.for_scoring(photo, size), chosen))
        )

    def _viewer(
        self, photos: Sequence[Photo], size: Size, augmentation: Augmentation
    ) -> Callable[..., tuple[np.ndarray, Photo]]:
        def view(index: int, seed: int) -> tuple[np.ndarray, Photo]:
            image = self._cache.for_training(photos[index], augmentation.detail(size))
            return augmentation.apply(image, size, np.random.default_rng(seed)), photos[index]

        return view

    def _pipeline(
        self,
        draws: Callable[[], Iterator[np.ndarray]],
        load: Callable[..., tuple[np.ndarray, Photo]],
        size: Size,
    ) -> tf.data.Dataset:
        """Loads batches in parallel. Each row of a draw holds the arguments for one `load`."""

        def load_batch(draw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pixels, photos = zip(*(load(*row) for row in draw.tolist()), strict=True)
            return np.stack(pixels), np.array(
                [self._indices.get(p.labels and p.labels[0], -1) for p in photos], np.int32
            )

        def to_tensors(draw: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pixels, labels = tf.numpy_function(load_batch, [draw], (tf.uint8, tf.int32))
            return tf.cast(tf.ensure_shape(pixels, (None, *size, 3)), tf.float32), tf.ensure_shape(
                labels, (None,)
            )

        source = tf.data.Dataset.from_generator(
            draws, output_signature=tf.TensorSpec((None, None), tf.int64)
        )
        return source.map(
            tf.autograph.experimental.do_not_convert(to_tensors), core_count()
        ).prefetch(2)


def _draws(count: int, seed: int, round_index: int) -> np.ndarray:
    """Returns one pass over the photos: rows of a photo's index and the seed of its view."""
    random = np.random.default_rng([seed, round_index])
    return np.stack([random.permutation(count), random.integers(2**62, size=count)], axis=1)


def load_dataset(
    source: str | os.PathLike[str],
    image_size: int = 224,
    batch_size: int = 32,
    *,
    augmentation: Augmentation | None = None,
    seed: int = 0,
    data_dir: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Checks a folder of photos or a TFDS set, and returns its pipelines.

    Args:
        source: A folder of class folders; a folder with `train`, `val` and `test` folders of
            those; a flat folder of unlabelled photos, for `export`; or `"tfds:NAME"`.
        image_size: The height and width of the images in `train`, `validation` and `test`.
        batch_size: The images in each of their batches.
        augmentation: How `train` varies the photos.
        seed: Fixes the order and views of `train`. The split does not depend on it.
        data_dir: Where TFDS keeps its sets.

    Raises:
        UsageError: If there are no photos, or over 5% are unreadable or under two labels.
    """
    inspection = check_data(source, data_dir)
    inspection.require_usable()
    if bad := inspection.bad_files:
        logger.warning(
            "Left out %d files that are unreadable or under two labels: %s",
            len(bad),
            abbreviate(bad, 3),
        )
    return Dataset(inspection, image_size, batch_size, augmentation or Augmentation(), seed)
