"""Decides whether a compressed model may be published."""

from pathlib import Path

import keras
import numpy as np

from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.search import LATENCY_TOLERANCE, Compression
from keras_googlenet.conversion.checks import Check, check_file
from keras_googlenet.conversion.comparison import Comparison
from keras_googlenet.conversion.predictors import KerasPredictor, SavedModelPredictor
from keras_googlenet.core.errors import CheckError
from keras_googlenet.core.labels import abbreviate

FLOAT_TOLERANCE = 1e-3


def verify(
    content: bytes,
    compression: Compression,
    options: ExportOptions,
    latency_ms: float,
    rounding: dict[str, float],
    own_layers: bool,
) -> list[Check]:
    """Checks the `.tflite`.

    Args:
        content: The file, as it will ship.
        compression: How it was made and scored.
        options: What the user asked for.
        latency_ms: Its median on one thread.
        rounding: Each layer's int8 error, largest first.
        own_layers: Whether the user's network has layers that may have no fast form.
    """
    had_data = compression.quantization is not None
    checks = check_file(
        content, options.quantization, options.mac_budget, had_data and not own_layers, had_data
    )
    if (limit := options.max_latency_ms) is not None:
        detail = f"{latency_ms:.2f} ms of {limit:g}"
        remedy = "Repeat the command while the machine is idle, or raise --max-latency-ms."
        checks.append(
            Check(
                "Latency within the budget", latency_ms <= LATENCY_TOLERANCE * limit, detail, remedy
            )
        )
    total, allowed = compression.chosen.comparison, options.allowed_drop
    if compression.quantization is None or total is None:
        return checks

    worst = (
        f"The largest rounding errors are in {abbreviate(list(rounding)[:3])}. " if rounding else ""
    )
    remedy = f"{worst}Use --quantization float16, give more photos, or raise --max-accuracy-drop."
    cause, shrunk = "Quantization", ""
    if options.sparsity or options.clusters:
        cause, shrunk = "The smaller download", "lower --sparsity or raise --clusters, "
        remedy = f"Either {shrunk}or raise --max-accuracy-drop."
    name = f"{cause} stays within --max-accuracy-drop {100 * allowed:g}"
    checks.append(_check_drop(name, compression.quantization, allowed, remedy))
    if compression.bounds_total_drop:
        name = f"The whole export stays within --max-accuracy-drop {100 * allowed:g}"
        remedy = f"Raise the budget, {shrunk}give more photos, or raise --max-accuracy-drop."
        checks.append(_check_drop(name, total, allowed, remedy))
    if total.has_labels:
        checks.append(_beats_guessing(compression))
    return checks


def confirm_on_test(change: Comparison, options: ExportOptions) -> Check:
    """Warns of a loss that validation missed. It only warns, since `test` decides nothing."""
    return _check_drop(
        "The test photos show no larger loss",
        change,
        options.allowed_drop,
        "Validation missed this. Add a larger val folder, or lower --max-accuracy-drop.",
        required=False,
    )


def _check_drop(
    name: str, change: Comparison, allowed: float, remedy: str, required: bool = True
) -> Check:
    over, detail = change.drop > allowed, change.describe()
    # A warning needs less proof than a refusal: that there is a loss, not that it is too large.
    passed = not over or change.is_within(allowed if required else 0)
    if passed and over:
        detail += ". That is over the limit, but within the noise of so few photos"
    return Check(name, passed, detail, remedy, required)


def _beats_guessing(compression: Compression) -> Check:
    """Catches labels in the wrong order, and a model that expects other pixels than 0-255."""
    truths, answers = compression.truths, compression.chosen.probabilities
    assert truths is not None and answers is not None
    guesses, truths = answers.argmax(1)[truths >= 0], truths[truths >= 0]
    # The mean over classes, so that always naming the commonest one does not count as skill.
    recall = float(
        np.mean([(guesses[truths == index] == index).mean() for index in np.unique(truths)])
    )
    chance = 1 / len(compression.labels)
    return Check(
        "Better than guessing",
        recall > chance + 2 * (chance * (1 - chance) / len(truths)) ** 0.5,
        f"{recall:.1%} a class on validation, where guessing gives {chance:.1%}",
        "Train for longer or raise the budget; check the labels' order, and that the model takes "
        "pixels of 0-255.",
        required=False,
    )


def verify_saved_model(model: keras.Model, saved_model: Path, photos: np.ndarray) -> Check:
    """Loads the SavedModel back from disk, and checks it against the model."""
    models = KerasPredictor(model), SavedModelPredictor(saved_model)
    gap = float(np.abs(models[0].run(list(photos)) - models[1].run(list(photos))).max())
    passed = gap <= FLOAT_TOLERANCE and models[0].labels == models[1].labels
    return Check(
        "The SavedModel answers as model.keras does",
        passed,
        f"largest difference {gap:.1e}",
        "Remove layers that are random at inference.",
    )


def require_passed(checks: list[Check], kept: str) -> None:
    if failed := [check for check in checks if check.required and not check.passed]:
        reasons = " ".join(f"{check.name}: no, {check.detail}. {check.remedy}" for check in failed)
        raise CheckError(
            f"The export failed a check and was not published. {reasons} {kept}".strip()
        )
