"""Picks a `tf.distribute` strategy, and makes Keras's `fit` work on several machines."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import trainer

from keras_googlenet.core.errors import UsageError


@functools.cache
def choose_strategy() -> tf.distribute.Strategy:
    """Uses the machines in `TF_CONFIG`, or else all local GPUs.

    On several machines, call it before any other TensorFlow work. It waits for all of them.
    """
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if sum(map(len, cluster.values())) > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, AttributeError, KeyError) as error:
        raise UsageError(
            f"TF_CONFIG does not describe a cluster and this task in it: {error}"
        ) from error
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def is_writer(strategy: tf.distribute.Strategy) -> bool:
    """Tells whether this process is the one that writes files."""
    return not is_multi_worker(strategy) or bool(strategy.extended.should_checkpoint)


def require_agreement(strategy: tf.distribute.Strategy, value: object) -> None:
    """Waits for all workers, and raises `UsageError` unless they all have this value."""
    if not is_multi_worker(strategy):
        return
    code = tf.strings.to_hash_bucket_fast([json.dumps(value)], 2**62)
    codes = strategy.gather(
        strategy.experimental_distribute_values_from_function(lambda _: code), 0
    )
    if len(set(codes.numpy().tolist())) > 1:
        raise UsageError(
            "The workers differ in their data, settings or checkpoint. Give all of them the same "
            "command, with --out on a file system that they share."
        )


@contextlib.contextmanager
def working_fit(model: keras.Model, element_spec: Any) -> Iterator[None]:
    """Works around two faults in Keras's trainer under a distribution strategy.

    It builds the model from a batch that it takes from the stream and reduces across replicas,
    which fails on several machines. And it reduces scalar logs along an axis that they lack.

    Args:
        model: The compiled model.
        element_spec: That of a plain, batched data set of pixels and targets.
    """
    if model._distribute_strategy is None:
        yield
        return

    def mean(logs: Any, strategy: tf.distribute.Strategy, reduction: str) -> Any:
        return tf.nest.map_structure(lambda value: strategy.reduce("MEAN", value, axis=None), logs)

    with model.distribute_strategy.scope():
        model._symbolic_build(data_batch=element_spec)
    stock = trainer.reduce_per_replica
    model._maybe_symbolic_build, trainer.reduce_per_replica = lambda **_: None, mean
    try:
        yield
    finally:
        trainer.reduce_per_replica = stock
        del model._maybe_symbolic_build
