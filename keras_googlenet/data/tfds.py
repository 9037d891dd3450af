"""Lists an image classification set from TensorFlow Datasets."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import abbreviate, normalize
from keras_googlenet.core.progress import track
from keras_googlenet.data.folders import SPLITS
from keras_googlenet.data.photos import Listing, Photo, Spool


def list_tfds(name: str, data_dir: str | os.PathLike[str] | None = None) -> Listing:
    """Lists a set with its own splits and label names, downloading it only if it is not on disk.

    The photos stay encoded, in a scratch file, so that the one decoder reads them too.
    """
    import tensorflow_datasets as tfds

    builder = _builder(tfds, name, data_dir)
    features = builder.info.features
    image_key = _feature(builder, tfds.features.Image, "image")
    label_key = _feature(builder, tfds.features.ClassLabel, "label")
    labels = tuple(normalize(label) for label in features[label_key].names)
    # ImageNet and others have classes that share a name.
    labels = tuple(
        f"{label} ({i})" if labels.count(label) > 1 else label for i, label in enumerate(labels)
    )
    spool = Spool()
    splits: dict[str, list[Photo]] = {}
    for split, info in builder.info.splits.items():
        if split not in SPLITS or SPLITS[split] in splits:
            continue
        pairs = _examples(tfds, builder, split, image_key, label_key)
        photos = [
            Photo(f"{builder.name}/{split}/{index}", (labels[label],), spool.add(content))
            for index, (content, label) in enumerate(
                track(pairs, f"Reading {split}", info.num_examples)
            )
            if label >= 0  # A competition's test split has its labels hidden.
        ]
        if photos:
            splits[SPLITS[split]] = photos
    if not splits:
        raise UsageError(
            f"tfds:{name} has no labelled train, validation or test split. It has "
            f"{abbreviate(builder.info.splits)}."
        )
    return Listing(f"tfds:{name}", splits, labels)


def _examples(
    tfds: Any, builder: Any, split: str, image_key: str, label_key: str
) -> Iterator[tuple[bytes, int]]:
    decoders = {image_key: tfds.decode.SkipDecoding()}
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:  # tf.data cannot read these.
        source = builder.as_data_source(split, decoders=decoders)
        return ((example[image_key], example[label_key]) for example in source)
    examples = builder.as_dataset(split, decoders=decoders)
    return examples.map(lambda e: (e[image_key], e[label_key])).as_numpy_iterator()


def _builder(tfds: Any, name: str, data_dir: str | os.PathLike[str] | None) -> Any:
    root = Path(data_dir or tfds.core.constants.DATA_DIR).expanduser()
    # `tfds.builder` may ask Google Cloud about a set even when it is on disk.
    base, _, version = name.partition(":")
    pattern = f"{version or '*.*.*'}/dataset_info.json"
    built = list((root / base).glob(pattern)) or list((root / base).glob(f"*/{pattern}"))
    if len(configs := {path.parent.parent.name for path in built}) > 1:
        raise UsageError(
            f"tfds:{name} has the configurations {abbreviate(sorted(configs))}. Use "
            f"tfds:{base}/NAME."
        )
    if built:
        return tfds.builder_from_directory(
            max((p.parent for p in built), key=lambda p: tfds.core.Version(p.name))
        )
    if base.partition("/")[0] not in tfds.list_builders(with_community_datasets=False):
        raise UsageError(
            f"tfds:{name} is neither in {root} nor in the TFDS catalogue. Check the name and "
            "--data-dir."
        )
    try:
        builder = tfds.builder(name, data_dir=root, try_gcs=False)
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # Each set's own download code raises what it likes.
        raise UsageError(f"Could not download tfds:{name} into {root}: {error}") from error
    return builder


def _feature(builder: Any, kind: type, usual: str) -> str:
    keys = [key for key, feature in builder.info.features.items() if isinstance(feature, kind)]
    preferred = [key for key in (*(builder.info.supervised_keys or ()), usual) if key in keys]
    if not preferred and len(keys) != 1:
        raise UsageError(
            f"tfds:{builder.name} is not an image classification set: it needs one {kind.__name__} "
            f"feature, and has {abbreviate(builder.info.features.keys())}."
        )
    return str((preferred or keys)[0])
