"""Reports a fit's progress and time left."""

from typing import Any

import keras

from keras_googlenet.core.progress import Meter, logger


class Progress(keras.callbacks.Callback):
    """Logs the time left now and then, and a line for each epoch that has a validation score."""

    def __init__(self, title: str, first_epoch: int = 0, metric: str = "") -> None:
        super().__init__()
        self.title, self.first_epoch, self.metric = title, first_epoch, metric

    def on_train_begin(self, logs: Any = None) -> None:
        self.meter = Meter(
            self.title, (self.params["epochs"] - self.first_epoch) * self.params["steps"]
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.meter.advance()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (held_out := logs.get(f"val_{self.metric}")) is not None:
            logger.info(
                "Epoch %d/%d: loss %.3f, %s %.1f%%, validation %.1f%%, %s left",
                *(epoch + 1, self.params["epochs"], logs["loss"], self.metric),
                *(100 * logs[self.metric], 100 * held_out, self.meter.time_left()),
            )
