"""The one teacher-and-student loop. It imports no Keras, so models of Keras 2 use it too."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def imitate(
    student: Any,
    lessons: Iterator[tuple[np.ndarray, np.ndarray]],
    steps: int,
    optimizer: Any,
    loss: Callable[[Any, Any], Any],
    callbacks: Sequence[Any],
) -> None:
    """Trains a model, through `fit`, on endless batches of pixels and what a teacher gives."""
    pixels, wanted = first = next(lessons)
    # Keras would guess the shapes from two batches, whose numbers of boxes may happen to agree.
    signature = (
        tf.TensorSpec((None, *pixels.shape[1:]), pixels.dtype),
        tf.TensorSpec((None,) * (wanted.ndim - 1) + wanted.shape[-1:], wanted.dtype),
    )
    batches = tf.data.Dataset.from_generator(
        lambda: itertools.chain([first], lessons), output_signature=signature
    )
    student.compile(optimizer, loss, jit_compile=False)
    student.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[*callbacks])
