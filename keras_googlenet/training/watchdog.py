"""Stops a run that is not learning, before it wastes hours or passes for a model."""

import math
from typing import Any

import keras

from keras_googlenet.errors import CheckError

SCORE = "val_score"
GRACE_STEPS = 300
GRACE_EPOCHS = 3


class Watchdog(keras.callbacks.Callback):
    """Raises `CheckError` on a NaN loss, or when accuracy stays at what guessing gives.

    It also adds `val_score` to the logs: validation accuracy, with ties going to the lower loss.

    Args:
        chance: The accuracy of always guessing the commonest class.
        photos: The number of training photos, which sets how far luck can go.
    """

    def __init__(self, chance: float, photos: int) -> None:
        super().__init__()
        self.chance = chance
        self.lucky = chance + 2 * math.sqrt(chance * (1 - chance) / photos)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_finite(logs["val_loss"])
        logs[SCORE] = logs["val_accuracy"] - 1e-6 * logs["val_loss"]
        done = epoch + 1
        due = done >= GRACE_EPOCHS and done * self.params["steps"] >= GRACE_STEPS
        # Where one class has nearly all the photos, accuracy cannot tell learning from guessing.
        if due and self.chance < 0.9 and max(logs["accuracy"], logs["val_accuracy"]) <= self.lucky:
            raise CheckError(
                f"Training is stuck at chance: {logs['accuracy']:.1%} after {done} epochs, where guessing gives "
                f"{self.chance:.1%}. Check that the folders sort the photos rightly, or try another "
                "--learning-rate in a new --out."
            )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise CheckError(
                f"Training diverged: the loss is {loss}. Try a lower --learning-rate in a new --out."
            )
