"""Decides whether a compressed model may be published."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from keras_googlenet.bundle.benchmark import benchmark
from keras_googlenet.compression.budget import LATENCY_TOLERANCE, outwait
from keras_googlenet.compression.candidates import Judge
from keras_googlenet.compression.compressing import Compression
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization.layer_noise import rounding_errors
from keras_googlenet.compression.source import FLOAT_TOLERANCE, PROBES, Source
from keras_googlenet.conversion.checks import Check, check_file
from keras_googlenet.conversion.predictors import SavedModelPredictor, answer_once, in_parts
from keras_googlenet.core.errors import CheckError
from keras_googlenet.core.labels import abbreviate
from keras_googlenet.core.spec import Hints
from keras_googlenet.graph.channels import has_only_fast_layers
from keras_googlenet.images.probes import draw_pictures
from keras_googlenet.inference.latency import Benchmark
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.tasks import task_of
from keras_googlenet.tasks.comparison import Comparison

# How far each kind of rounding may move the probabilities, as `Task.gap` counts.
TOLERANCES = {"float32": FLOAT_TOLERANCE, "float16": 0.02, "dynamic": 0.1, "int8": 0.1}


@dataclasses.dataclass(frozen=True)
class Written:
    """A `.tflite` as it will ship, with how it was made and what the user asked for."""

    source: Source
    compression: Compression
    options: ExportOptions
    file: Path

    @functools.cached_property
    def model(self) -> keras.Model:
        return self.compression.model

    @functools.cached_property
    def latency(self) -> Benchmark:
        timed = outwait(lambda: benchmark(self.file, threads=[1])[0], self._excess)
        return dataclasses.replace(timed, model=self.file.name)

    def _excess(self, timed: Benchmark) -> float:
        return timed.p50_ms / (LATENCY_TOLERANCE * (self.options.max_latency_ms or math.inf))

    @functools.cached_property
    def rounding(self) -> dict[str, float]:
        """Each layer's int8 error, largest first."""
        int8 = self.options.quantization == "int8"
        return rounding_errors(self.compression.chosen.graph, self._pixels[:PROBES]) if int8 else {}

    @functools.cached_property
    def _pixels(self) -> np.ndarray:
        judge, size = self.compression.judge, self.compression.spec.size
        return (
            judge.samples.calibration(size)[: 2 * PROBES] if judge else draw_pictures(PROBES, size)
        )

    @functools.cached_property
    def _float_answers(self) -> np.ndarray:
        return answer_once(self.model, self.compression.spec, self._pixels)

    def check(self, trained_here: bool) -> list[Check]:
        judge, options = self.compression.judge, self.options
        fast = bool(judge) and has_only_fast_layers(self.compression.chosen.graph)
        content = self.file.read_bytes()
        checks = check_file(content, options.quantization, options.mac_budget, fast, bool(judge))
        checks.append(self._check_answers())
        if (limit := options.max_latency_ms) is not None:
            ms = self.latency.p50_ms
            remedy = "Repeat the command while the machine is idle, or raise --max-latency-ms."
            passed = self._excess(self.latency) <= 1
            checks.append(
                Check("Latency within the budget", passed, f"{ms:.2f} ms of {limit:g}", remedy)
            )
        if self.source.range_assumed:
            detail = "the model has no scaling layer, and is fed 0-255"
            remedy = "Give --pixel-range, or labelled --data."
            checks.append(Check("The pixel range is known", False, detail, remedy, required=False))
        return [*checks, *(self._check_accuracy(judge, trained_here) if judge else ())]

    def check_saved_model(self, folder: Path) -> Check:
        """Loads the SavedModel back from disk, and checks it against the model."""
        # In this order, the two models are not at work in memory together.
        wanted, loaded = self._float_answers, SavedModelPredictor(folder, Hints())
        answers = np.concatenate([loaded.run([*part]) for part in in_parts(self._pixels)])
        gap = task_of(self.source.spec).gap(answers, wanted)
        return Check(
            "The SavedModel answers as model.keras does",
            gap <= FLOAT_TOLERANCE and loaded.labels == self.compression.spec.labels,
            f"scores differ by {gap:.1e}",
            "Remove layers that are random at inference.",
        )

    def _check_answers(self) -> Check:
        """Runs the file itself. What was cut or calibrated on purpose is in its float model too."""
        source, compression = self.source, self.compression
        changed = compression.chosen.steps or compression.calibrated or source.is_guarded
        as_given = compression.spec.size == source.spec.size and not changed
        wanted = source.answers(self._pixels) if as_given else self._float_answers
        gap = task_of(self.source.spec).gap(LiteModel(self.file).run([*self._pixels]), wanted)
        return Check(
            f"The .tflite answers as {'the given model' if as_given else 'model.keras'} does",
            gap <= max(TOLERANCES[self.options.quantization], source.tolerance),
            f"scores differ by {gap:.1e}",
            "Try --quantization float16 or float32.",
        )

    def _check_accuracy(self, judge: Judge, trained_here: bool) -> Iterator[Check]:
        options, chosen = self.options, self.compression.chosen
        allowed, worst = options.allowed_drop, abbreviate(list(self.rounding)[:3])
        remedy = f"The largest rounding errors are in {worst}. " * bool(worst)
        remedy += "Use --quantization float16, give more photos, or raise --max-accuracy-drop."
        cause, shrunk = "Quantization", ""
        if options.sparsity or options.clusters:
            cause, shrunk = "The smaller download", "lower --sparsity or raise --clusters, "
            remedy = f"Either {shrunk}or raise --max-accuracy-drop."
        limit = f"stays within --max-accuracy-drop {100 * allowed:g}"
        yield _check_drop(f"{cause} {limit}", chosen.rounding, allowed, remedy)
        if self.compression.bounds_total_drop:
            remedy = f"Raise the budget, {shrunk}give more photos, or raise --max-accuracy-drop."
            check = _check_drop(f"The whole export {limit}", chosen.total, allowed, remedy)
            # Short of proof of a loss, a model ships unless the budget kept it from being closer.
            if check.passed and options.is_tight and chosen.cut and chosen.risk > allowed:
                detail = f"new photos may lose {100 * chosen.risk:.1f} points"
                check = dataclasses.replace(check, passed=False, detail=detail)
            yield check
        if chosen.total.has_labels and chosen.answers is not None:
            # A faithful copy of the user's own model is theirs to judge.
            ours = trained_here or not judge.task.is_constant(judge.reference)
            yield beats_guessing(judge, chosen.answers, ours)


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
    passed = change.is_within(0 if over and not required else allowed)
    if passed and over:
        detail += ". That is over the limit, but within the noise of so few photos"
    return Check(name, passed, detail, remedy, required)


def beats_guessing(judge: Judge, answers: np.ndarray, ours: bool) -> Check:
    """Catches a model that gives one answer, labels in the wrong order, and wrong pixels."""
    skill, chance, luck = judge.evaluation(answers).skill()
    several = (judge.data.presence(judge.photos) > 0).any(0).sum() > 1
    constant = bool(several and judge.task.is_constant(answers))
    detail = f"{skill:.1%} a class on validation, where guessing gives {chance:.1%}"
    return Check(
        "Better than guessing",
        skill > luck,
        detail + "; it always gives the same answer" * constant,
        "Add photos of the rare classes, train for longer or raise the budget; check the labels' "
        "order and --pixel-range.",
        required=constant and ours,
    )


def require_passed(checks: list[Check]) -> list[Check]:
    if failed := [check for check in checks if check.required and not check.passed]:
        reasons = " ".join(f"{check.name}: no, {check.detail}. {check.remedy}" for check in failed)
        raise CheckError(f"The export failed a check and was not published. {reasons}")
    return checks
