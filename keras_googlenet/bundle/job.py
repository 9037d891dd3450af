"""The main job: from photos to a verified bundle."""

import dataclasses
from typing import Any

from keras_googlenet.bundle.exporting import export
from keras_googlenet.compression import budget
from keras_googlenet.compression.edits import folding
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.core import workspace
from keras_googlenet.core.errors import UsageError
from keras_googlenet.data.sources import PathLike
from keras_googlenet.graph.nodes import read
from keras_googlenet.models import catalog, pretrained
from keras_googlenet.report.records import Report
from keras_googlenet.training import distribution
from keras_googlenet.training.dataset import Dataset
from keras_googlenet.training.fitting import open_data, train
from keras_googlenet.training.recipes import Recipe, choose_recipe


def run(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    model: str = catalog.DEFAULT,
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
    family = catalog.find_network(model)
    recipe = choose_recipe(recipe, weights is not None, family.recipes)
    # Distillation must not mirror what training may not.
    settings = dataclasses.replace(settings, mirror=settings.mirror and recipe.augmentation.flip)
    data = open_data(data, out, data_dir)
    size = settings.image_size or data.size[0]
    with workspace.locked(out):
        if settings.is_tight or size > 224 or width > 1 or model != catalog.DEFAULT:
            start = pretrained.locate(weights, family.download) if weights else None
            network = family.trainable(len(data.labels), start, recipe.normalization, width)
            graph = folding.simplify(read(network(size, None)))
            budget.require_consent(model, graph, settings)
            budget.require_reachable(graph, settings)
        training = train(
            data,
            out,
            model=model,
            weights=weights,
            recipe=recipe,
            image_size=size,
            width=width,
            seed=settings.seed,
            max_macs=settings.mac_budget,
        )
        record = {"settings": training.settings, "history": training.history}
        return export(training.model, out, data, training=record, **dataclasses.asdict(settings))
