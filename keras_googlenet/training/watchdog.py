"""Stops a run that is not learning, before it wastes hours or passes for a model."""

import math
from typing import Any

import keras
import numpy as np

from keras_googlenet.core.errors import CheckError
from keras_googlenet.tasks.task import Task

SCORE = "val_score"
GRACE_STEPS = 300
GRACE_EPOCHS = 3


class RequireFinite(keras.callbacks.Callback):
    """Raises `CheckError` at the first NaN loss."""

    remedy = "Pass another --seed, or --distill-steps 0."

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise CheckError(f"Training diverged: the loss is {loss}. {self.remedy}")


class Watchdog(RequireFinite):
    """Raises `CheckError` on a NaN loss, or when accuracy stays at what guessing gives.

    It also adds `val_score` to the logs: the task's figure, with ties going to the lower loss.

    Args:
        task: What is being learnt.
        presence: The training photos' labels.
        weights: Each photo's weight in the loss.
        heads: The sum of the outputs' weights in the loss.
    """

    remedy = "Try a lower --learning-rate in a new --out."

    def __init__(self, task: Task, presence: np.ndarray, weights: np.ndarray, heads: float) -> None:
        super().__init__()
        self.metric = task.metric
        self.chance, loss = task.blind(presence, weights)
        self.lucky = self.chance + 2 * math.sqrt(self.chance * (1 - self.chance) / len(presence))
        self.blind_loss = heads * loss

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_finite(logs["val_loss"])
        own, held_out = logs[self.metric], logs[f"val_{self.metric}"]
        logs[SCORE] = held_out - 1e-6 * logs["val_loss"]
        done = epoch + 1
        due = done >= GRACE_EPOCHS and done * self.params["steps"] >= GRACE_STEPS
        guessing = max(own, held_out) <= self.lucky
        # Where one class has most photos, only the loss can tell learning from guessing.
        if due and guessing and logs["loss"] > 0.97 * self.blind_loss:
            raise CheckError(
                f"Training is stuck at chance: {own:.1%} after {done} epochs, where "
                f"guessing gives {self.chance:.1%}. Check that the photos are labelled "
                "rightly, or try another --learning-rate in a new --out."
            )
