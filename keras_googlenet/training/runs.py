"""Plans a training run, and compares it with the one that its folder may hold."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

import keras

from keras_googlenet.core import workspace
from keras_googlenet.core.archives import read_spec
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import file_digest
from keras_googlenet.core.spec import CENTRE, RCNN, ModelSpec
from keras_googlenet.core.workspace import SETTINGS_FILE, TRAINING_FOLDER
from keras_googlenet.models import catalog, pretrained
from keras_googlenet.tasks import task_of
from keras_googlenet.training.checkpoints import CHECKPOINT_FILE
from keras_googlenet.training.dataset import Dataset
from keras_googlenet.training.options import TrainOptions
from keras_googlenet.training.recipes import Recipe, choose_recipe
from keras_googlenet.training.records import FINISHED_FILE, Settings, training_record


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that is ready to start, or to go on.

    Attributes:
        data: Its `spec` is that of the model to be trained.
        network: Builds the model, from an input size and weights.
        start: The file of the starting weights.
    """

    data: Dataset
    recipe: Recipe
    network: Callable[[int, Path | None], keras.Model]
    start: Path | None
    view_size: int
    settings: Settings


def plan_run(data: Dataset, out: Path, options: TrainOptions) -> Run:
    """Settles every default.

    Raises:
        UsageError: If the data cannot be trained on, or `out` holds another run.
    """
    data.inspection.require_trainable()
    if options.detector == RCNN:
        raise UsageError("R-CNN trains in several steps, with exports between. Use `run`.")
    if options.detector:
        data.inspection.require_boxes("--detector")
    stored = _stored_settings(out / TRAINING_FOLDER)
    earlier = options.weights and training_record(pretrained.in_bundle(options.weights))
    inherited = earlier.settings if earlier else {}
    name = options.model or inherited.get("model", catalog.DEFAULT)
    width = options.width or inherited.get("width", 1.0)
    size = options.image_size or inherited.get("image_size", data.spec.size[0])
    family = catalog.find_network(name)
    start = pretrained.locate(options.weights, family.download) if options.weights else None
    before = (start and read_spec(start, start)) or ModelSpec(())

    task = task_of(data.spec)
    named = {**family.recipes, **task.recipes}
    recipe = options.changed(choose_recipe(options.recipe, start is not None, named))
    centred = (stored and stored.get("framing", CENTRE), data.spec.framing)
    framing = options.framing or (CENTRE if CENTRE in centred else recipe.augmentation.framing)
    mirror = options.mirror and before.mirror and data.spec.mirror and recipe.augmentation.flip
    recipe = recipe.framed(framing, mirror, stored["augmentation"]["area"] if stored else None)
    spec = data.spec.replace(size=(size, size), framing=framing, mirror=mirror, seen=before.seen)
    data = as_trained(data.for_model(spec), stored)

    settings = {
        "format_version": workspace.FORMAT_VERSION,
        "data": data.inspection.fingerprint,
        "model": name,
        "weights": start and file_digest(start),
        "image_size": size,
        "framing": framing,
        "width": width,
        "seed": options.seed,
    } | json.loads(json.dumps(dataclasses.asdict(recipe)))
    _require_same_run(out, stored, settings)
    network = family.trainable(task.network, len(data.labels), start, recipe.normalization, width)
    view_size = recipe.view_size(size) if family.any_size else size
    return Run(data, recipe, network, start, view_size, settings)


def as_trained(data: Dataset, settings: Settings | None) -> Dataset:
    """Returns the data with format 1's split, if the run with these settings had that."""
    # A set that was derived from another has no splits of the user's.
    if not settings or not data.inspection.given:
        return data
    if (earlier := data.inspection.as_format_1()).fingerprint == settings["data"]:
        return dataclasses.replace(data, inspection=earlier)
    return data


def _stored_settings(folder: Path) -> Settings | None:
    begun = (folder / CHECKPOINT_FILE).exists() or (folder / FINISHED_FILE).exists()
    return workspace.read_versioned(folder / SETTINGS_FILE) if begun else None


def _require_same_run(out: Path, stored: Settings | None, settings: Settings) -> None:
    if stored is None:
        if any((out / name).exists() for name in workspace.BUNDLE_FILES):
            raise UsageError(
                f"{out} holds a model that this run would replace. Choose a new --out."
            )
        return
    changes = [
        f"other {name}"
        if name in ("data", "weights", "augmentation")
        else f"{name} {value}, not {settings[name]}"
        for name, value in ({"framing": CENTRE} | stored).items()
        if name != "format_version" and value != settings.get(name, value)
    ]
    if changes:
        raise UsageError(
            f"{out} holds a run with {'; '.join(changes[:4])}. Repeat its command to resume it, "
            "or choose a new --out."
        )
