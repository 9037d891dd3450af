"""The main job: from photos to a verified bundle."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_googlenet.bundle.exporting import export_into
from keras_googlenet.compression import budget
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.source import open_source
from keras_googlenet.core import ownership
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike
from keras_googlenet.core.spec import RCNN, USUAL_SIDE
from keras_googlenet.graph.reading import read
from keras_googlenet.models import catalog
from keras_googlenet.report.records import Report
from keras_googlenet.tasks.classification.confidence import guard_macs
from keras_googlenet.training import distribution
from keras_googlenet.training.dataset import Dataset, open_data, origin_of
from keras_googlenet.training.fitting import carry_out
from keras_googlenet.training.options import TrainOptions
from keras_googlenet.training.records import TrainingRecord
from keras_googlenet.training.runs import plan_run


def run(
    data: Dataset | PathLike,
    out: PathLike,
    training: TrainOptions | None = None,
    options: ExportOptions | None = None,
    *,
    data_dir: PathLike | None = None,
    **fields: Any,
) -> Report:
    """Checks the data, trains, compresses, verifies and writes a bundle.

    The same call again resumes. With another budget, it reuses the finished training. The
    settings are a `TrainOptions` and an `ExportOptions`, or any of their fields.

    Raises:
        UsageError: If an argument or the data is wrong, or, before training, the budget impossible.
        CheckError: If training fails, or the export fails a check. The trained model is kept.
    """
    training, options = training or TrainOptions(), options or ExportOptions()
    theirs = {name: value for name, value in fields.items() if name in vars(training)}
    rest = {k: v for k, v in fields.items() if k in vars(options) or k not in theirs}
    training, options = (
        dataclasses.replace(training, **theirs),
        dataclasses.replace(options, **rest),
    )
    if distribution.is_multi_worker(distribution.choose_strategy()):
        raise UsageError(
            "TF_CONFIG names several machines, and only training uses them. Use `train` on all "
            "of them, then `export` on one."
        )
    if training.detector != RCNN and (training.box_regression or training.proposals == RCNN):
        raise UsageError("--proposals and --box-regression need --detector rcnn.")
    names = ownership.TRAINS + ownership.EXPORTS + ownership.PARTS
    with ownership.claim(out, names, origin_of(data)) as claim:
        if training.detector == RCNN:
            from keras_googlenet.bundle.rcnn.job import run_rcnn

            return run_rcnn(open_data(data, data_dir), claim, training, options)
        plan = plan_run(open_data(data, data_dir), Path(out), training)
        options.require_suited(plan.data.spec)
        name, size, width = (plan.settings[key] for key in ("model", "image_size", "width"))
        if options.is_tight or size > USUAL_SIDE or width > 1 or name != catalog.DEFAULT:
            graph = folding.simplify(read(plan.network(size, None)))
            budget.require_consent(name, graph, options)
            budget.require_reachable(graph, options, guard_macs(graph))
        trained = carry_out(plan, Path(out), claim)
        source = open_source(trained.model, plan.data, None, options)
        record = TrainingRecord(trained.settings, trained.history)
        return export_into(claim, source, plan.data, options, record, in_place=True)
