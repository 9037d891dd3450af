"""Takes the measurements that go into the report."""

import collections
import dataclasses
import datetime
import gzip
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_googlenet import __version__
from keras_googlenet.bundle.benchmark import benchmark
from keras_googlenet.bundle.verification import confirm_on_test
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.search import Compression
from keras_googlenet.conversion.checks import Check
from keras_googlenet.conversion.comparison import Comparison, compare
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.inference.classifier import Classifier
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.models.cost import count_cost
from keras_googlenet.report.records import Report
from keras_googlenet.tasks.classification.evaluation import tally, true_classes
from keras_googlenet.training.dataset import Dataset

PACKAGES = ("tensorflow", "keras", "ai-edge-litert", "numpy", "pillow")
NAMED_LAYERS = 5
LISTED_MISTAKES = 12


def latency(file: Path) -> dict[str, Any]:
    (result,) = benchmark(file, threads=[1])
    return {
        name: value
        for name, value in dataclasses.asdict(result).items()
        if name not in ("model", "size_mb")
    }


def build_report(
    trained: keras.Model,
    compression: Compression,
    content: bytes,
    data: Dataset | None,
    options: ExportOptions,
    version: int,
    checks: list[Check],
    timing: dict[str, Any],
    rounding: dict[str, float],
    training: dict[str, Any] | None,
) -> Report:
    contents = read_contents(content)
    accuracy, on_test = _accuracy(trained, compression, content, data) if data else (None, None)
    if on_test and compression.bounds_total_drop:
        checks = [*checks, confirm_on_test(on_test, options)]
    return Report(
        version=version,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        labels=list(compression.labels),
        settings=dataclasses.asdict(options)
        | {"max_macs": options.mac_budget, "tight_budget": options.is_tight},
        versions={"keras-googlenet": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in PACKAGES},
        model={
            "input_size": list(compression.chosen.graph.size),
            "macs": contents.cost.macs,
            "trained_macs": count_cost(trained).macs,
            "weights": contents.cost.weights,
            "size_mb": len(content) / 1e6,
            "gzipped_mb": len(gzip.compress(content, 6)) / 1e6,
            "ops": contents.ops,
            "steps": list(compression.chosen.steps),
            "rounding_errors": dict(list(rounding.items())[:NAMED_LAYERS]),
        },
        latency=timing,
        accuracy=accuracy,
        checks=[dataclasses.asdict(check) for check in checks],
        candidates=_candidates(compression),
        data=data.inspection.summary() if data else None,
        training=training,
    )


def _accuracy(
    trained: keras.Model, compression: Compression, content: bytes, data: Dataset
) -> tuple[dict[str, Any], Comparison | None]:
    """Scores `test`, once and after every decision, or else reports on `validation`.

    Returns:
        The figures, and the export against the trained model on `test` if there is one.
    """
    result = {
        "against_trained": _described(compression.chosen.comparison),
        "quantization": _described(compression.quantization),
    }
    split, change = "test" if data.labelled("test") else "validation", None
    if photos := data.labelled(split):
        answers = [
            np.array(list(data.probabilities(model, photos)))
            for model in (KerasPredictor(trained, compression.labels), Classifier(content))
        ]
        before, exported = (tally(compression.labels, photos, rows) for rows in answers)
        change = compare(answers[0], answers[1], true_classes(photos, compression.labels))
        pairs = collections.Counter((o.truth, o.predicted) for o in exported.outcomes)
        wrong = [o for o in exported.outcomes if o.predicted != o.truth]
        wrong.sort(key=lambda outcome: -outcome.probability)
        result |= {
            "split": split,
            "exported": exported.summary(),
            "trained": before.summary(),
            "confusion": [[*pair, count] for pair, count in sorted(pairs.items())],
            "mistakes": list(map(dataclasses.asdict, wrong[:LISTED_MISTAKES])),
        }
    return result, change if split == "test" else None


def _described(comparison: Comparison | None) -> Any:
    return comparison and dataclasses.asdict(comparison) | {
        "drop": comparison.drop,
        "text": comparison.describe(),
    }


def _candidates(compression: Compression) -> list[dict[str, Any]]:
    rows = []
    for candidate in compression.candidates:
        truths, answers, comparison = (
            compression.truths,
            candidate.probabilities,
            candidate.comparison,
        )
        top1 = None
        if comparison and comparison.has_labels and truths is not None and answers is not None:
            top1 = float((answers.argmax(1) == truths)[truths >= 0].mean())
        rows.append(
            {
                "chosen": candidate is compression.chosen,
                "input_size": list(candidate.graph.size),
                "macs": candidate.macs,
                "latency_ms": candidate.latency_ms,
                "validation_top1": top1,
                "against_trained": _described(comparison),
                "steps": list(candidate.steps),
            }
        )
    return rows
