"""The one teacher-and-student loop. It imports no Keras, so models of Keras 2 use it too."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_googlenet.core.files import name_for, replacing


def imitate(
    student: Any,
    lessons: Iterator[tuple[np.ndarray, np.ndarray]],
    steps: int,
    optimizer: Any,
    loss: Callable[[Any, Any], Any],
    callbacks: Sequence[Any],
    kept: Path | None = None,
) -> None:
    """Trains a model, through `fit`, on endless batches of pixels and what a teacher gives.

    `kept` is a folder for this teacher and these photos. A student of the same shapes that has
    had the same steps takes its weights from there.
    """
    shapes = repr([steps, student.input_shape, *(tuple(w.shape) for w in student.weights)])
    path = kept and kept / f"{name_for(shapes)}.npz"
    if path and path.exists():
        with np.load(path) as stored:
            student.set_weights([*stored.values()])
        return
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
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, *student.get_weights())
