"""The main job: from photos to a verified bundle."""

import copy
import dataclasses
from typing import Any

from keras_googlenet.bundle.exporting import export
from keras_googlenet.bundle.report import Report
from keras_googlenet.data.dataset import Dataset
from keras_googlenet.data.sources import PathLike
from keras_googlenet.errors import UsageError
from keras_googlenet.optimization import budget, folding
from keras_googlenet.optimization.graph import read
from keras_googlenet.optimization.options import ExportOptions
from keras_googlenet.runtime import workspace
from keras_googlenet.training import distribution
from keras_googlenet.training.fitting import network_builder, open_data, train
from keras_googlenet.training.recipes import Recipe, choose_recipe


def run(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    weights: PathLike | None = "imagenet",
    recipe: Recipe | str | None = None,
    width: float = 1.0,
    data_dir: PathLike | None = None,
    **options: Any,
) -> Report:
    """Checks the data, trains, compresses, verifies and writes a bundle.

    The same call again resumes. With another budget, it reuses the finished training. The
    arguments are those of `train`, and the fields of `ExportOptions`.

    Raises:
        UsageError: If an argument or the data is wrong, or, before training, the budget impossible.
        CheckError: If training fails, or the export fails a check. The trained model is kept.
    """
    settings = ExportOptions(**options)
    if distribution.is_multi_worker(distribution.choose_strategy()):
        raise UsageError(
            "TF_CONFIG names several machines, and only training uses them. Use `train` on all "
            "of them, then `export` on one."
        )
    recipe = choose_recipe(recipe, pretrained=weights is not None)
    data = open_data(data, out, data_dir)
    if not recipe.augmentation.flip:  # Distillation must not mirror what training may not.
        data = copy.copy(data)
        data.augmentation = recipe.augmentation
    size = settings.image_size or data.size[0]
    with workspace.locked(out):
        if settings.is_tight or size > 224 or width > 1:
            network = network_builder(len(data.labels), weights, recipe, width)(size, None)
            budget.require_reachable(folding.simplify(read(network)), settings)
        training = train(
            data,
            out,
            weights=weights,
            recipe=recipe,
            image_size=size,
            width=width,
            seed=settings.seed,
        )
        record = {"settings": training.settings, "history": training.history}
        return export(training.model, out, data, training=record, **dataclasses.asdict(settings))
