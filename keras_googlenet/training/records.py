"""What a training run leaves behind about itself. Reading it needs no TensorFlow."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from keras_googlenet.core import workspace

FINISHED_FILE, HISTORY_FILE = "finished.keras", "history.csv"

type Settings = dict[str, Any]
type History = list[dict[str, float]]


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """A run's settings, as `settings.json` holds them, and each epoch's logs."""

    settings: Settings
    history: History


def training_record(model: Path) -> TrainingRecord | None:
    """Returns the record of the run beside a `.keras` file, if that run made it."""
    folder = model.parent / workspace.TRAINING_FOLDER
    finished = folder / FINISHED_FILE
    if finished.exists() and model.is_file() and workspace.have_same_weights(finished, model):
        settings = workspace.read_versioned(folder / workspace.SETTINGS_FILE)
        return TrainingRecord(settings, read_history(folder))
    return None


def read_history(folder: Path) -> History:
    with (folder / HISTORY_FILE).open(newline="", encoding="utf-8") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
