"""Takes the measurements that go into the report."""

import dataclasses
import datetime
import gzip
import importlib.metadata
import platform

from keras_googlenet import __version__
from keras_googlenet.bundle.verification import Written, confirm_on_test
from keras_googlenet.compression.candidates import Judge
from keras_googlenet.conversion.checks import Check
from keras_googlenet.data import history
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.report.records import Accuracy, CandidateFacts, ModelFacts, Report
from keras_googlenet.tasks.evaluation import Evaluation
from keras_googlenet.training.dataset import Dataset
from keras_googlenet.training.records import TrainingRecord

PACKAGES = ("tensorflow", "keras", "ai-edge-litert", "numpy", "pillow")
NAMED_LAYERS = 5
LISTED_MISTAKES = 12


def build_report(
    written: Written, version: int, checks: list[Check], training: TrainingRecord | None
) -> Report:
    compression, content = written.compression, written.file.read_bytes()
    contents, spec, judge = read_contents(content), compression.spec, compression.judge
    accuracy = _accuracy(written, judge) if judge else None
    tested = accuracy and accuracy.split == "test" and compression.bounds_total_drop
    if tested and judge and accuracy and (old := accuracy.trained) and (new := accuracy.exported):
        change = judge.task.compare(old.answers, new.answers, new.marks)
        checks = [*checks, confirm_on_test(change, written.options)]
    # They were timed in turns, so their ratios hold. The file itself has the one figure.
    drift = written.latency.p50_ms / compression.chosen.latency_ms
    candidates = [
        CandidateFacts(
            each is compression.chosen,
            each.graph.size,
            each.macs,
            each.latency_ms * drift,
            judge.evaluation(each.answers).score if judge and each.total.has_labels else None,
            each.comparison,
            each.risk if judge else 0.0,
            each.steps,
        )
        for each in compression.candidates
    ]
    model = ModelFacts(
        input_size=spec.size,
        macs=contents.cost.macs,
        trained_macs=written.source.graph.macs,
        weights=contents.cost.weights,
        size_mb=len(content) / 1e6,
        gzipped_mb=len(gzip.compress(content, 6)) / 1e6,
        ops=contents.ops,
        steps=compression.chosen.steps,
        rounding_errors=dict(list(written.rounding.items())[:NAMED_LAYERS]),
        trained_pixel_range=written.source.own_spec.pixel_range,
        calibrated=compression.calibrated,
    )
    return Report(
        version=version,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        task=spec.task,
        framing=spec.framing,
        labels=spec.labels,
        thresholds=spec.sure_from,
        settings=dataclasses.replace(written.options, mirror=spec.mirror),
        versions={"keras-googlenet": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in PACKAGES},
        model=model,
        latency=written.latency,
        accuracy=accuracy,
        checks=checks,
        candidates=candidates,
        data=judge.data.inspection.summary(relative=True) if judge else None,
        training=training,
    )


def _accuracy(written: Written, judge: Judge) -> Accuracy:
    """Scores `test`, once and after every decision, or else reports on `validation`."""
    data, chosen, spec = judge.data, written.compression.chosen, written.compression.spec
    split = "test" if data.labelled("test") else "validation"
    if not (photos := data.labelled(split)):
        return Accuracy(chosen.total, chosen.rounding)
    marks, digests = data.marks(photos), (photo.digest for photo in photos)
    learnt = None if spec.seen is None else history.learnt(spec.seen, digests)
    trained, exported = (
        data.task.evaluation(model.spec, photos, marks, data.answers(model, photos), split, learnt)
        for model in (written.source.trained, LiteModel(written.file))
    )
    return with_result(Accuracy(chosen.total, chosen.rounding), exported, trained, data)


def with_result(
    accuracy: Accuracy, exported: Evaluation, trained: Evaluation | None, data: Dataset
) -> Accuracy:
    taught = {photo.group for photo in data.splits["train"]}
    mistakes = [
        dataclasses.replace(mistake, image=data.inspection.relative(mistake.image))
        for mistake in exported.mistakes()[:LISTED_MISTAKES]
    ]
    return dataclasses.replace(
        accuracy,
        split=exported.split,
        exported=exported,
        trained=trained,
        near_copies=sum(photo.group in taught for photo in exported.photos),
        confusion=exported.confusion(),
        mistakes=mistakes,
    )
