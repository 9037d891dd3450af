"""The one teacher-and-student loop. It imports no Keras, so models of Keras 2 use it too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


def imitate(
    student: Any,
    lessons: Iterator[tuple[np.ndarray, np.ndarray]],
    steps: int,
    optimizer: Any,
    loss: Callable[[Any, Any], Any],
    callbacks: Sequence[Any],
) -> None:
    """Trains a model, through `fit`, on endless batches of pixels and what a teacher gives."""
    student.compile(optimizer, loss, jit_compile=False)
    student.fit(lessons, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[*callbacks])
