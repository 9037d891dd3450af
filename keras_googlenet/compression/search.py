"""Finds the fastest model within a budget that is as accurate as the best one, up to noise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_googlenet.compression import budget
from keras_googlenet.compression.candidates import Candidate, Workshop
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.quantization import tfmot_jobs
from keras_googlenet.conversion.comparison import Comparison, compare
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.core.cost import PAPER_MACS
from keras_googlenet.core.errors import CheckError, UsageError
from keras_googlenet.core.labels import Labels, LabelSource, resolve_labels
from keras_googlenet.core.progress import logger
from keras_googlenet.graph.nodes import Graph, build, read
from keras_googlenet.models.auxiliary import main_output
from keras_googlenet.models.storage import attach_labels, model_labels
from keras_googlenet.training.dataset import Dataset

# Shares of the network's MACs to try when the budget leaves room, smallest first.
LADDER = (0.36, 0.5, 0.7, 0.85, 1.0)
# With fewer validation photos than this, nothing could show what a smaller model loses.
MIN_VALIDATION = 100
# A tight budget is first met half by the input size and half by thinner layers. If that loses
# accuracy, a larger input with still thinner layers is tried.
SHARES_AT_SIZE = (0.55, 0.3)
SHRINK = 0.7
# Each step below the budget risks a loss that only a larger validation set would show.
VALIDATION_FOR_STEPS = (MIN_VALIDATION, 1000, 2000)
# Below the budget, layers get thinner before the input shrinks again, which costs more accuracy.
SHRINK_SHARE = 0.39
LATENCY_TOLERANCE = 1.1


@dataclasses.dataclass(frozen=True)
class Compression:
    """The result of `compress`.

    Attributes:
        chosen: The candidate to ship. Its `content` is the `.tflite`, without metadata.
        candidates: All that were measured, the chosen one in its final form.
        quantization: The chosen file against its own float graph, if there was data.
        bounds_total_drop: Whether `chosen.comparison` is held to the allowed drop as well.
        truths: The validation photos' classes, or -1.
        reference: The trained model's probabilities for them.
    """

    labels: Labels
    chosen: Candidate
    candidates: tuple[Candidate, ...]
    quantization: Comparison | None = None
    bounds_total_drop: bool = False
    truths: np.ndarray | None = None
    reference: np.ndarray | None = None

    @property
    def model(self) -> keras.Model:
        """The chosen float model, from raw pixels to probabilities, in stock Keras layers."""
        model = build(folding.to_probabilities(self.chosen.graph))
        attach_labels(model, self.labels)
        return model


def compress(
    model: keras.Model,
    data: Dataset | None = None,
    *,
    labels: LabelSource | None = None,
    **options: Any,
) -> Compression:
    """Strips, folds, compresses and quantizes a trained model to fit a budget. It writes nothing.

    Args:
        model: A functional or Sequential classifier on raw RGB pixels, 0-255. It is not changed.
        data: Its `train` split calibrates and distils, and `validation` decides. Labels are
            optional. Without data, the model is only rewritten in ways that are exact.
        labels: The class names, or a file of them. The default is the model's own, else the data's.
        **options: The fields of `ExportOptions`, such as `max_macs` or `max_latency_ms`.

    Raises:
        UsageError: If the budget cannot be reached, or the options need data.
        CheckError: If no candidate came within the budget.
    """
    settings = ExportOptions(**options)
    graph = folding.simplify(read(model))
    trained = KerasPredictor(model, class_names(model, data, labels))
    if data is None:
        require_data_free(graph, settings)
        candidate = Candidate.of(
            graph.resized(budget.full_size(graph, settings)), (), settings.quantization
        )
        return Compression(trained.labels, candidate, (candidate,))

    budget.require_reachable(graph, settings)
    workshop = Workshop(trained, graph, data, settings)
    candidates = _search(workshop, graph, settings)
    picked = choose(candidates, workshop.truths, settings)
    resized = picked.graph.size != graph.size
    total = settings.bounds_total_drop and not (resized and settings.max_accuracy_drop is None)
    chosen = workshop.train_for_int8(picked) if settings.qat else _recover(workshop, picked)
    if settings.sparsity or settings.clusters:
        chosen = workshop.shrink_download(chosen)
    if chosen is not picked:
        candidates = _add([c for c in candidates if c is not picked], chosen)
        chosen = candidates[-1]
    return Compression(
        trained.labels,
        chosen,
        tuple(candidates),
        workshop.quantization_loss(chosen),
        total,
        workshop.truths,
        workshop.reference,
    )


def _recover(workshop: Workshop, candidate: Candidate) -> Candidate:
    """Wins back what int8 has lost: by better rounding, and then if need be by training."""
    options = workshop.options
    if options.quantization != "int8":
        return candidate
    best = workshop.round_with_care(candidate)
    loss = workshop.quantization_loss(best)
    tipped_over = loss.drop > 0 and not best.is_acceptable(options)
    too_lossy = tipped_over or not loss.is_within(options.allowed_drop)
    if not too_lossy or tfmot_jobs.unsupported_layers(candidate.graph):
        return best
    logger.info("int8 loses too much: %s", loss.describe())
    return workshop.closest(best, workshop.train_for_int8(candidate))


def class_names(model: keras.Model, data: Dataset | None, given: LabelSource | None) -> Labels:
    """Returns the given labels, or the model's, or those of the data that it was fitted on."""
    classes = main_output(model).shape[-1]
    carried = model_labels(model)
    if data is not None and len(data.labels) == classes and carried is None:
        carried = data.labels
    return resolve_labels(given, carried, classes, "The model")


def require_data_free(graph: Graph, options: ExportOptions) -> None:
    fix = "Pass --data with a few hundred typical photos; they need no labels."
    if options.quantization == "int8":
        raise UsageError(
            f"int8 needs photos, to learn each layer's range. {fix} Or choose --quantization "
            "float16, dynamic or float32."
        )
    if options.sparsity or options.clusters:
        raise UsageError(f"--sparsity and --clusters refit the model, which needs photos. {fix}")
    graph = graph.resized(budget.full_size(graph, options))
    slow = (
        options.max_latency_ms
        and budget.graph_latency(graph, options.quantization) > options.max_latency_ms
    )
    if slow or (options.max_macs and graph.macs > options.max_macs):
        raise UsageError(
            f"The model, with {graph.macs:,} MACs, is over the budget, and compressing it needs "
            f"photos. {fix}"
        )


def choose(
    candidates: Sequence[Candidate], truths: np.ndarray, options: ExportOptions
) -> Candidate:
    """Returns the fastest candidate within the budget that is within noise of the best one."""
    fitting = [candidate for candidate in candidates if _fits(candidate, options)]
    if not fitting:
        nearest = min(candidates, key=lambda candidate: candidate.latency_ms)
        raise CheckError(
            f"No candidate came within the budget. The fastest has {nearest.macs:,} MACs and takes "
            f"{nearest.latency_ms:.2f} ms: raise the budget to that."
        )
    fitting = [c for c in fitting if c.is_acceptable(options)] or fitting
    fitting = [c for c in fitting if _is_safe(c, options)] or [
        min(fitting, key=lambda c: c.comparison.divergence if c.comparison else 0)
    ]
    best = min(fitting, key=lambda c: (c.comparison.drop if c.comparison else 0, c.expected_drop))
    as_good = (c for c in fitting if _is_as_good(c, best, truths, options.noise_drop))
    return min(as_good, key=lambda c: c.latency_ms)


def _search(workshop: Workshop, graph: Graph, options: ExportOptions) -> list[Candidate]:
    size = budget.full_size(graph, options)
    full = graph.resized(size).macs
    most = min(options.mac_budget, full)
    if options.max_latency_ms is not None:
        most = _macs_for_latency(workshop, graph, options, most)
    if most < LADDER[0] * full:
        return _descend(workshop, graph, options, most)
    # A network that is small to begin with is left whole if it fits.
    verifiable = len(workshop.validation) >= MIN_VALIDATION
    shares = LADDER if verifiable and full > LADDER[0] * PAPER_MACS else LADDER[-1:]
    candidates: list[Candidate] = []
    rungs = sorted({min(share * full, most) for share in shares})
    while rungs:
        candidate = workshop.make(size, rungs.pop(0), last_resort=not rungs)
        if candidate is None:  # So far off that the next rung will not do either.
            rungs = rungs[1:] or rungs
            continue
        candidates = _add(candidates, candidate)
        if _matches_trained(candidate, options.noise_drop) and _is_safe(candidate, options):
            break  # As good as the trained model, so no larger one can be better.
    return _with_one_that_fits(candidates, workshop, options)


def _descend(
    workshop: Workshop, graph: Graph, options: ExportOptions, most: float
) -> list[Candidate]:
    """Starts at the budget, and goes smaller for as long as that costs nothing."""
    shares: dict[tuple[int, int], float] = {}
    candidates: list[Candidate] = []
    for share in SHARES_AT_SIZE:
        if (size := budget.size_for(graph, options, most, share)) not in shares:
            shares[size] = share
            candidates = _add(candidates, _make(workshop, size, most))
            if _matches_trained(candidates[-1], options.noise_drop / 2):
                break
    candidates = _with_one_that_fits(candidates, workshop, options)
    share = shares[min(candidates, key=lambda candidate: candidate.expected_drop).graph.size]
    share = min(share, SHRINK_SHARE)
    for _ in range(sum(len(workshop.validation) >= count for count in VALIDATION_FOR_STEPS)):
        most *= SHRINK
        size = budget.size_for(graph, options, most, share)
        candidates = _add(candidates, _make(workshop, size, most))
        if choose(candidates, workshop.truths, options) is not candidates[-1]:
            break
    return candidates


def _with_one_that_fits(
    candidates: list[Candidate], workshop: Workshop, options: ExportOptions
) -> list[Candidate]:
    """Adds smaller candidates if all have missed the budget, as timing noise can make them."""
    for _ in range(2):
        if not any(_fits(candidate, options) for candidate in candidates):
            last = min(candidates, key=lambda candidate: candidate.latency_ms)
            over = max(
                last.macs / options.mac_budget, last.latency_ms / (options.max_latency_ms or np.inf)
            )
            candidates = _add(candidates, _make(workshop, last.graph.size, last.macs / over**2))
    return candidates


def _add(candidates: list[Candidate], new: Candidate) -> list[Candidate]:
    """Times all of them again, since a machine drifts by more than candidates differ."""
    every = [*candidates, new]
    times = budget.measure_latencies(*(candidate.content for candidate in every))
    return [dataclasses.replace(c, latency_ms=ms) for c, ms in zip(every, times, strict=True)]


def _make(workshop: Workshop, size: tuple[int, int], macs: float) -> Candidate:
    candidate = workshop.make(size, macs)
    assert candidate is not None
    return candidate


def _macs_for_latency(
    workshop: Workshop, graph: Graph, options: ExportOptions, most: float
) -> float:
    assert options.max_latency_ms is not None
    logger.info("Timing this machine")

    def latency_at(macs: float) -> float:
        planner = workshop.planner(budget.size_for(graph, options, macs, SHARES_AT_SIZE[0]))
        return budget.graph_latency(planner.apply(planner.plan(macs)), options.quantization)

    whole = workshop.base.resized(budget.full_size(graph, options))
    guess = whole.macs * options.max_latency_ms / budget.graph_latency(whole, options.quantization)
    return (
        most
        if guess >= whole.macs
        else budget.macs_within(options.max_latency_ms, most, latency_at, 0.9 * guess)
    )


def _fits(candidate: Candidate, options: ExportOptions) -> bool:
    # Half of the tolerance is left for the drift between this timing and the next.
    limit = (options.max_latency_ms or np.inf) * (1 + LATENCY_TOLERANCE) / 2
    return candidate.macs <= options.mac_budget and candidate.latency_ms <= limit


def _matches_trained(candidate: Candidate, slack: float) -> bool:
    return candidate.comparison is not None and candidate.comparison.is_as_good(slack)


def _is_safe(candidate: Candidate, options: ExportOptions) -> bool:
    """Where validation cannot show every class, the allowed drop must cover the worst case."""
    if not options.bounds_total_drop or candidate.comparison is None:
        return True
    assert candidate.probabilities is not None
    shows_classes = candidate.comparison.labelled >= candidate.probabilities.shape[1]
    return shows_classes or candidate.comparison.worst_drop <= options.allowed_drop


def _is_as_good(candidate: Candidate, best: Candidate, truths: np.ndarray, slack: float) -> bool:
    assert best.probabilities is not None and candidate.probabilities is not None
    assert best.comparison and candidate.comparison
    comparison = compare(best.probabilities, candidate.probabilities, truths)
    # Wins and losses can cancel by luck, but straying far from the trained model is never luck.
    faithful = candidate.comparison.regret - best.comparison.regret <= slack
    return faithful and (comparison.is_as_good(slack / 2) or not comparison.has_labels)
