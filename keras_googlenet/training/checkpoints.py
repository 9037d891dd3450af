"""Saves all that a run needs to go on as if it had never stopped."""

import csv
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import replacing
from keras_googlenet.training.records import HISTORY_FILE, History

CHECKPOINT_FILE = "checkpoint.npz"


class Checkpoint(keras.callbacks.Callback):
    """Restores a run if there is one, and replaces one file, by rename, after each epoch.

    List it last: it must see each epoch's final state, and restore `stopping` after that callback
    has reset itself.

    Args:
        folder: Holds the checkpoint and the CSV log.
        variables: The model's, the optimizer's and any averages.
        stopping: Its best score, best weights and patience are carried on.
        writes: False on all but one of several workers.
    """

    def __init__(
        self,
        folder: Path,
        variables: Sequence[Any],
        stopping: keras.callbacks.EarlyStopping,
        writes: bool,
    ) -> None:
        super().__init__()
        self.folder, self.variables, self.stopping, self.writes = (
            folder,
            variables,
            stopping,
            writes,
        )
        self.history: History = []
        self.stopped = False
        self._stopping_state: dict[str, Any] = {}
        if (folder / CHECKPOINT_FILE).exists():
            self._restore(folder / CHECKPOINT_FILE)
            self._write_history()

    def _restore(self, path: Path) -> None:
        try:
            with np.load(path, allow_pickle=False) as stored:
                state = json.loads(stored["state"].item())
                for index, variable in enumerate(self.variables):
                    variable.assign(stored[f"variable_{index}"])
                best = [stored[f"best_{index}"] for index in range(state["best_count"])]
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise UsageError(
                f"{path} is damaged ({error}). Delete it to train again from the start."
            ) from error
        self.history, self.stopped = state["history"], state["stopped"]
        self._stopping_state = state["stopping"] | {"best_weights": best}
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        for name, value in self._stopping_state.items():
            setattr(self.stopping, name, value)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.history.append(
            {"epoch": epoch + 1} | {name: float(value) for name, value in logs.items()}
        )
        if not self.writes:
            return
        stopping = self.stopping
        state = {
            "history": self.history,
            "stopped": bool(self.model.stop_training),
            "stopping": {
                "best": float(stopping.best),
                "best_epoch": stopping.best_epoch,
                "wait": stopping.wait,
            },
            "best_count": len(stopping.best_weights),
        }
        arrays = {f"variable_{i}": variable.numpy() for i, variable in enumerate(self.variables)}
        arrays |= {f"best_{i}": weight for i, weight in enumerate(stopping.best_weights)}
        with replacing(self.folder / CHECKPOINT_FILE) as partial:
            np.savez(partial, state=json.dumps(state), **arrays)
        self._write_history()

    def _write_history(self) -> None:
        # Written whole from the checkpoint's copy, so a kill can neither repeat nor drop a row.
        if self.writes:
            with (
                replacing(self.folder / HISTORY_FILE) as partial,
                partial.open("w", newline="", encoding="utf-8") as file,
            ):
                writer = csv.DictWriter(file, list(self.history[-1]))
                writer.writeheader()
                writer.writerows(self.history)
