"""Gives the chosen model honest probabilities, and has it notice photos that it does not know."""

import dataclasses

import numpy as np

from keras_googlenet.compression.candidates import Candidate, Judge
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.source import Source
from keras_googlenet.conversion.metadata import add_metadata
from keras_googlenet.conversion.tflite import attach_tail, convert_body
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.graph.graph import Graph
from keras_googlenet.inference.lite import Classifier
from keras_googlenet.models import catalog
from keras_googlenet.tasks import classifying
from keras_googlenet.tasks.classification import confidence
from keras_googlenet.training.dataset import Dataset

FITTED_PHOTOS = 2000


def is_wanted(source: Source, data: Dataset, options: ExportOptions) -> bool:
    """Tells whether to calibrate. A model from elsewhere keeps its own answers unless asked."""
    if source.spec.has_boxes:  # It has the background to give to what it does not know.
        return False
    # Photos of only some classes would make all the others look unfamiliar.
    taught = (data.marks(data.splits["train"]) > 0).any(0).all()
    possible = bool(taught and data.labelled("validation") and confidence.taps(source.graph))
    if options.calibrate and not possible:
        raise UsageError("--calibrate needs feature maps, and labelled photos of every class.")
    usual = source.is_guarded or catalog.is_ours(source.model)
    return possible and (usual if options.calibrate is None else options.calibrate)


def calibrate(candidate: Candidate, judge: Judge) -> tuple[Candidate, Graph, ModelSpec]:
    """Returns the candidate with a new file, the float graph of that, and their spec.

    All is fitted on the quantized body's own numbers. The body is that of the candidate, so its
    comparisons still hold.
    """
    logger.info("Calibrating")
    graph, data, task = candidate.graph, judge.data, classifying(judge.data.spec, "--calibrate")
    measuring = confidence.measuring_ending(graph)
    body = convert_body(measuring, judge.quantization, judge.samples.calibration(graph.size))
    columns = tuple(map(str, range(measuring.shapes[measuring.output.name][0])))
    reader = add_metadata(
        attach_tail(body, measuring, judge.quantization), data.spec.replace(labels=columns)
    )
    (taught, taught_features), (logits, features) = (
        np.split(data.answers(Classifier(reader), photos), [len(data.labels)], 1)
        for photos in (data.typical(FITTED_PHOTOS), judge.photos)
    )
    temperature = task.fit_temperature(logits, judge.marks)
    answers = task.activate(logits / temperature)
    spec = data.spec.replace(size=graph.size, thresholds=task.thresholds(answers, judge.marks))

    known = confidence.Familiarity.fit(taught_features, task.activate(taught / temperature))
    distances = known.distances(features, answers)
    edge = np.quantile(distances, task.familiar_share, method="higher")
    known = dataclasses.replace(known, scale=1 / max(float(edge), 1e-6))
    whole = confidence.guarded_ending(graph, task, temperature, known)
    final = Candidate.of(graph, attach_tail(body, whole, judge.quantization), candidate.steps, spec)
    return dataclasses.replace(candidate, content=final.content, macs=final.macs), whole, spec
