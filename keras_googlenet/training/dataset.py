"""A checked data set, and the batches that training and scoring read from it."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_googlenet.core.files import PathLike
from keras_googlenet.core.labels import Labels, abbreviate
from keras_googlenet.core.parallel import core_count, map_in_order
from keras_googlenet.core.progress import logger, track
from keras_googlenet.core.spec import ModelSpec, Size, choose_task
from keras_googlenet.data.boxes.sizes import suited_side
from keras_googlenet.data.cache import PhotoCache
from keras_googlenet.data.history import apart_from
from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo
from keras_googlenet.data.sources import check_data
from keras_googlenet.images.augmentation import Augmentation
from keras_googlenet.inference.prediction import Predictor
from keras_googlenet.tasks import task_of
from keras_googlenet.tasks.task import Task

type Load = Callable[..., tuple[np.ndarray, Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Photos in `train`, `validation` and `test` splits. Get one from `load_dataset`.

    The pipelines stream `(pixels, target)` from disk: float32 RGB 0-255, and an index into
    `labels` or, if photos have several, a 1 or a 0 for each. For boxes, the target has a row for
    each object, and is padded with rows of -1: left, top, right and bottom as shares of the view,
    the index, and 0, or more if the object counts neither way.

    Attributes:
        spec: That of the model which the pipelines feed.
        fixed_views: Where only some views keep the labels true: those, in place of any recipe's.
    """

    inspection: Inspection
    spec: ModelSpec
    batch_size: int
    augmentation: Augmentation
    seed: int
    cache: PhotoCache = dataclasses.field(default_factory=PhotoCache)
    fixed_views: Augmentation | None = None

    @property
    def labels(self) -> Labels:
        return self.spec.labels

    @property
    def splits(self) -> dict[str, list[Photo]]:
        return self.inspection.splits

    @property
    def task(self) -> Task:
        return task_of(self.spec)

    @property
    def was_trained_on(self) -> bool:
        """Whether the user has taken the `train` pipeline, for a `fit` of their own."""
        return "train" in vars(self)

    def for_model(self, spec: ModelSpec) -> Dataset:
        """Returns these photos as a model takes them, with none that it has learnt held out."""
        spec = spec.replace(mirror=spec.mirror and self.spec.mirror)
        return dataclasses.replace(
            self, spec=spec, inspection=apart_from(self.inspection, spec.seen)
        )

    @functools.cached_property
    def train(self) -> tf.data.Dataset:
        """One epoch of random views, in a new order and with new views each time it is read."""
        self.inspection.require_trainable()
        photos, epochs = self.labelled("train"), itertools.count()

        def draws() -> Iterator[np.ndarray]:
            order = _draws(len(photos), self.seed, next(epochs))
            yield from np.split(order, range(self.batch_size, len(order), self.batch_size))

        view = self._viewer(photos, self.spec.size, self.augmentation)
        batches = _pipeline(draws, view, self.spec.size, [self.targets(photos)], self.task)
        return batches.apply(
            tf.data.experimental.assert_cardinality(-(-len(photos) // self.batch_size))
        )

    @functools.cached_property
    def validation(self) -> tf.data.Dataset:
        return self.framed(self.labelled("validation"), self.spec.size, self.batch_size)

    @functools.cached_property
    def test(self) -> tf.data.Dataset | None:
        photos = self.labelled("test")
        return self.framed(photos, self.spec.size, self.batch_size) if photos else None

    @property
    def class_weights(self) -> dict[int, float]:
        """Weights for `fit` that lift rare classes, by the root of their rarity. They average 1."""
        counts = self.presence(self.labelled("train")).sum(0).tolist()
        scale = sum(counts) / sum(count**0.5 for count in counts)
        return {index: scale / count**0.5 for index, count in enumerate(counts) if count}

    def labelled(self, split: str) -> list[Photo]:
        return [photo for photo in self.splits[split] if photo.labels is not None]

    def presence(self, photos: Sequence[Photo]) -> np.ndarray:
        return self.task.presence(photos, self.labels)

    def marks(self, photos: Sequence[Photo]) -> np.ndarray:
        return self.task.marks(photos, self.labels)

    def targets(self, photos: Sequence[Photo]) -> np.ndarray:
        return self.task.targets(self.marks(photos))

    def random_views(
        self,
        photos: Sequence[Photo],
        columns: Sequence[np.ndarray],
        size: Size,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        first_batch: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> tf.data.Dataset:
        """Returns an endless stream of full batches, which depends only on the arguments.

        Args:
            photos: Each is shown once before any is shown again.
            columns: Arrays with a row for each photo, which follow the pixels. The first is its
                target, which changes with the view.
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

        return _pipeline(draws, self._viewer(photos, size, augmentation), size, columns, self.task)

    def framed(self, photos: Sequence[Photo], size: Size, batch_size: int) -> tf.data.Dataset:
        """Returns each photo once, in order, as `predict` would see it."""
        batches = np.split(
            np.arange(len(photos))[:, None], range(batch_size, len(photos), batch_size)
        )
        spec = self.spec.replace(size=size)
        pipeline = _pipeline(
            lambda: iter(batches),
            lambda target, index: (self.cache.for_scoring(photos[index], spec), target),
            size,
            [self.targets(photos)],
            self.task,
        )
        return pipeline.apply(tf.data.experimental.assert_cardinality(len(batches)))

    def answers(self, model: Predictor, photos: Sequence[Photo]) -> np.ndarray:
        """Returns a model's answers, without decoding a large photo a second time."""
        rows = map_in_order(
            lambda chunk: model.run([self.cache.for_scoring(p, model.spec) for p in chunk]),
            itertools.batched(photos, model.batch_size, strict=False),
        )
        return np.array(list(track(itertools.chain.from_iterable(rows), "Scoring", len(photos))))

    def typical(self, count: int) -> list[Photo]:
        """Returns training photos, taking from each class in turn."""
        turns: collections.Counter[object] = collections.Counter()

        def turn(photo: Photo) -> int:
            turns[photo.labels] += 1
            share = len(self.inspection.labels) if photo.labels is None else 1
            return turns[photo.labels] // max(share, 1)

        return sorted(self.splits["train"], key=turn)[:count]

    def pixels(self, photos: Sequence[Photo], size: Size) -> np.ndarray:
        """Returns photos as uint8, as `predict` would see them."""
        spec = self.spec.replace(size=size)
        return np.stack(list(map_in_order(lambda p: self.cache.for_scoring(p, spec), photos)))

    def _viewer(self, photos: Sequence[Photo], size: Size, augmentation: Augmentation) -> Load:
        augmentation = self.fixed_views or augmentation

        def view(target: Any, index: int, seed: int) -> tuple[np.ndarray, Any]:
            image = self.cache.for_training(photos[index], augmentation.detail(size))
            return self.task.view(image, target, size, augmentation, np.random.default_rng(seed))

        return view


def _pipeline(
    draws: Callable[[], Iterator[np.ndarray]],
    load: Load,
    size: Size,
    columns: Sequence[np.ndarray],
    task: Task,
) -> tf.data.Dataset:
    """Loads batches in parallel. Each row of a draw is a photo's index, and more for `load`."""
    targets, *others = columns
    sample = task.stack([*targets[:1]])
    # Where photos have targets of several lengths, each batch has its own.
    shapes = [
        (None, None, sample.shape[-1]) if targets.dtype == object else (None, *sample.shape[1:])
    ]
    shapes += [(None, *column.shape[1:]) for column in others]

    def load_batch(draw: np.ndarray) -> list[np.ndarray]:
        views, moved = zip(*(load(targets[row[0]], *row) for row in draw.tolist()), strict=True)
        return [np.stack(views), task.stack(moved), *(column[draw[:, 0]] for column in others)]

    def to_tensors(draw: tf.Tensor) -> tuple[tf.Tensor, ...]:
        kinds = [tf.uint8, *(column.dtype for column in (sample, *others))]
        pixels, *rest = tf.numpy_function(load_batch, [draw], kinds)
        pixels = tf.cast(tf.ensure_shape(pixels, (None, *size, 3)), tf.float32)
        return pixels, *map(tf.ensure_shape, rest, shapes, strict=True)

    source = tf.data.Dataset.from_generator(
        draws, output_signature=tf.TensorSpec((None, None), tf.int64)
    )
    convert = tf.autograph.experimental.do_not_convert(to_tensors)
    return source.map(convert, core_count()).prefetch(2)


def _draws(count: int, seed: int, round_index: int) -> np.ndarray:
    """Returns one pass over the photos: rows of a photo's index and the seed of its view."""
    random = np.random.default_rng([seed, round_index])
    return np.stack([random.permutation(count), random.integers(2**62, size=count)], axis=1)


def load_dataset(
    source: PathLike,
    image_size: int | None = None,
    batch_size: int = 32,
    *,
    augmentation: Augmentation | None = None,
    framing: str | None = None,
    seed: int = 0,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Checks a folder of photos, a box set, a CSV file or a TFDS set, and returns its pipelines.

    Args:
        source: A folder of class folders; a folder with `train`, `val` and `test` folders of
            those; a flat folder of unlabelled photos, for `export`; a box set; a CSV
            file; or `"tfds:NAME"`.
        image_size: The height and width of the images in `train`, `validation` and `test`. The
            default is 224, or up to 320 for small objects.
        batch_size: The images in each of their batches.
        augmentation: How `train` varies the photos.
        framing: `whole` or `centre`. The default is `whole`, unless `augmentation` crops.
        seed: Fixes the order and views of `train`. The split does not depend on it.
        data_dir: Where TFDS keeps its sets.

    Raises:
        UsageError: If there are no photos, or over 5% are unreadable or under two labels.
    """
    inspection = check_data(source, data_dir)
    inspection.require_usable()
    if bad := inspection.bad_files:
        logger.warning(
            "Left out %d files that are unreadable or unclearly labelled: %s",
            len(bad),
            abbreviate(bad, 3),
        )
    return dataset_of(inspection, image_size, batch_size, augmentation, framing, seed)


def dataset_of(
    inspection: Inspection,
    image_size: int | None = None,
    batch_size: int = 32,
    augmentation: Augmentation | None = None,
    framing: str | None = None,
    seed: int = 0,
) -> Dataset:
    views = augmentation or Augmentation()
    several = any(p.labels is not None and len(p.labels) != 1 for p in inspection.photos)
    spec = ModelSpec(
        inspection.labels,
        (image_size or suited_side(inspection.splits["train"]),) * 2,
        choose_task(several, inspection.has_boxes),
        framing or views.framing,
        mirror=views.flip,
    )
    return Dataset(inspection, spec, batch_size, views.framed(spec.framing), seed)


def open_data(data: Dataset | PathLike, data_dir: PathLike | None) -> Dataset:
    return data if isinstance(data, Dataset) else load_dataset(data, data_dir=data_dir)


def origin_of(data: Dataset | PathLike | None) -> PathLike | None:
    return data.inspection.origin if isinstance(data, Dataset) else data
