"""Trains a network in an output folder, and resumes from what is there."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_googlenet.core import workspace
from keras_googlenet.core.cost import PAPER_MACS, describe_excess
from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.files import write_json
from keras_googlenet.core.progress import logger
from keras_googlenet.data.sources import PathLike
from keras_googlenet.images.framing import MAX_SIZE, MIN_SIZE
from keras_googlenet.models import catalog, pretrained
from keras_googlenet.models.auxiliary import AUXILIARY_WEIGHT
from keras_googlenet.models.cost import count_cost
from keras_googlenet.models.storage import attach_labels, load_model, save_model
from keras_googlenet.training import distribution
from keras_googlenet.training.averaging import PolyakAverage
from keras_googlenet.training.checkpoints import CHECKPOINT_FILE, Checkpoint, History, read_history
from keras_googlenet.training.compiling import compile_model
from keras_googlenet.training.dataset import Dataset, load_dataset
from keras_googlenet.training.progress import Progress
from keras_googlenet.training.recipes import Recipe, choose_recipe
from keras_googlenet.training.watchdog import SCORE, Watchdog

SETTINGS_FILE = "settings.json"
FINISHED_FILE = "finished.keras"


@dataclasses.dataclass(frozen=True)
class Training:
    """A finished run: the best epoch's model, each epoch's logs, and the settings."""

    model: keras.Model
    history: History
    settings: dict[str, Any]

    @property
    def best(self) -> dict[str, float]:
        return max(self.history, key=lambda row: row[SCORE])


def train(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    model: str = catalog.DEFAULT,
    weights: PathLike | None = "imagenet",
    recipe: Recipe | str | None = None,
    image_size: int | None = None,
    width: float = 1.0,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    data_dir: PathLike | None = None,
    max_macs: float = PAPER_MACS,
) -> Training:
    """Trains a network, with its auxiliary heads if it has any, and writes `out/trained.keras`.

    The same call again resumes after the last whole epoch, or returns the finished run.

    Args:
        data: A folder, `"tfds:NAME"`, or the result of `load_dataset`.
        out: The folder for the model, and for checkpoints and logs under `training/`.
        model: The name of the network, such as `"vgg16"`.
        weights: `"imagenet"`, a weights file, or None to train from scratch.
        recipe: A `Recipe` or the name of one. The default depends on `weights`.
        image_size: The input's side. The default is the data set's, 224 unless you chose another.
        width: Multiplies every layer's filters, when training from scratch.
        seed: Fixes the starting weights, the order and the views.
        callbacks: More Keras callbacks.
        data_dir: Where TFDS keeps its sets.
        max_macs: The budget that you will export with. Another network that is over it gets a
            warning before it trains.

    Raises:
        UsageError: If the data cannot be trained on, or `out` is in use or holds another run.
        CheckError: If training diverges or stays at chance.
    """
    require_range("--image-size", image_size, MIN_SIZE, MAX_SIZE)
    require_range("--width", width, 0.05, 4)
    require_range("--seed", seed, 0, 2**31 - 1)
    strategy = distribution.choose_strategy()
    writes = distribution.is_writer(strategy)
    family = catalog.find_network(model)
    recipe = choose_recipe(recipe, weights is not None, family.recipes)
    data = open_data(data, out, data_dir)
    size = image_size or data.size[0]
    start = pretrained.locate(weights, family.download) if weights else None
    network = family.trainable(len(data.labels), start, recipe.normalization, width)
    settings = {
        "format_version": workspace.FORMAT_VERSION,
        "data": data.inspection.fingerprint,
        "model": model,
        "weights": pretrained.digest(start) if start else None,
        "image_size": size,
        "width": width,
        "seed": seed,
    } | json.loads(json.dumps(dataclasses.asdict(recipe)))

    with workspace.locked(out) if writes else contextlib.nullcontext():
        folder = Path(out, workspace.TRAINING_FOLDER)
        _require_same_run(folder, settings)
        finished = folder / FINISHED_FILE
        distribution.require_agreement(strategy, [settings, finished.exists()])
        if finished.exists():
            logger.info("Training in %s has finished already", out)
            trained, history = load_model(finished), read_history(folder)
        else:
            keras.utils.set_random_seed(seed)
            with strategy.scope():
                learner = network(recipe.view_size(size) if family.any_size else size, start)
            _warn_if_over_budget(model, learner, size, max_macs)
            if writes:
                folder.mkdir(exist_ok=True)
                write_json(folder / SETTINGS_FILE, settings)
            history = _fit(learner, data, recipe, folder, seed, callbacks)
            trained = network(size, None)
            trained.set_weights(learner.get_weights())
            attach_labels(trained, data.labels)
            if writes:
                save_model(trained, finished, data.labels)
        if writes:
            workspace.install_trained(finished, Path(out))
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return Training(trained, history, settings)


def training_record(model: Path) -> dict[str, Any] | None:
    """Returns the settings and history of the run beside a `.keras` file, if that run made it."""
    folder = model.parent / workspace.TRAINING_FOLDER
    finished = folder / FINISHED_FILE
    if not finished.exists() or not workspace.have_same_weights(finished, model):
        return None
    settings = workspace.read_versioned(folder / SETTINGS_FILE)
    return {"settings": settings, "history": read_history(folder)}


def open_data(data: Dataset | PathLike, out: PathLike, data_dir: PathLike | None) -> Dataset:
    """Returns data that can be trained on, with `out` outside it."""
    workspace.require_apart(out, data.inspection.origin if isinstance(data, Dataset) else data)
    data = data if isinstance(data, Dataset) else load_dataset(data, data_dir=data_dir)
    data.inspection.require_trainable()
    return data


def _require_same_run(folder: Path, settings: dict[str, Any]) -> None:
    if (folder / CHECKPOINT_FILE).exists() or (folder / FINISHED_FILE).exists():
        stored = workspace.read_versioned(folder / SETTINGS_FILE)
        changes = [
            f"other {name}"
            if name in ("data", "weights", "augmentation")
            else f"{name} {value}, not {settings[name]}"
            for name, value in ({"model": catalog.DEFAULT} | stored).items()
            if name != "format_version" and _differs(value, settings.get(name, value))
        ]
        if changes:
            raise UsageError(
                f"{folder.parent} holds a run with {'; '.join(changes[:4])}. Repeat its command "
                "to resume it, or choose a new --out."
            )
    elif any((folder.parent / name).exists() for name in workspace.BUNDLE_FILES):
        raise UsageError(
            f"{folder.parent} holds a model that this run would replace. Choose a new --out."
        )


def _warn_if_over_budget(name: str, learner: keras.Model, size: int, budget: float) -> None:
    if name != catalog.DEFAULT:
        macs = round(count_cost(learner).macs * (size / learner.input_shape[1]) ** 2)
        if macs > budget:
            logger.warning("%s Otherwise it is compressed.", describe_excess(name, macs, budget))


def _differs(stored: Any, given: Any) -> bool:
    """Compares settings. One that the stored run's release did not have must be turned off."""
    if isinstance(stored, dict):
        return any(value != stored.get(key, value and None) for key, value in given.items())
    return bool(stored != given)


def _fit(
    model: keras.Model,
    data: Dataset,
    recipe: Recipe,
    folder: Path,
    seed: int,
    extra: Sequence[keras.callbacks.Callback],
) -> History:
    """Runs the epochs that remain, and leaves the best one's weights in the model."""
    strategy = model.distribute_strategy
    writes = distribution.is_writer(strategy)
    photos, size = data.labelled("train"), model.input_shape[1:3]
    if recipe.batch_size % strategy.num_replicas_in_sync:
        raise UsageError(
            f"--batch-size must divide among {strategy.num_replicas_in_sync} devices. Received: "
            f"{recipe.batch_size}"
        )
    epochs, steps = recipe.epochs_for(len(photos)), -(-len(photos) // recipe.batch_size)
    with strategy.scope():
        compile_model(model, recipe, epochs=epochs, steps_per_epoch=steps)
        model.optimizer.build(model.trainable_variables)

    averaging = [PolyakAverage(model, recipe.polyak)] if recipe.polyak else []
    stopping = keras.callbacks.EarlyStopping(
        SCORE, patience=recipe.patience or epochs, mode="max", restore_best_weights=True
    )
    averages = [variable for callback in averaging for variable in callback.averages]
    checkpoint = Checkpoint(
        folder, [*model.variables, *model.optimizer.variables, *averages], stopping, writes
    )
    first = len(checkpoint.history)
    distribution.require_agreement(strategy, first)
    if checkpoint.stopped or first == epochs:
        model.set_weights(stopping.best_weights)
        return checkpoint.history
    logger.info(
        "%s epoch %d of %d, on %d photos",
        "Resuming at" if first else "Starting",
        first + 1,
        epochs,
        len(photos),
    )

    weights = (
        data.class_weights
        if recipe.balance_classes
        else dict.fromkeys(range(len(data.labels)), 1.0)
    )
    table = [weights[index] for index in range(len(weights))]

    def shard(context: tf.distribute.InputContext) -> tf.data.Dataset:
        place = (context.input_pipeline_id, context.num_input_pipelines)
        views = data.random_views(
            photos, size, recipe.batch_size, recipe.augmentation, seed, first * steps, place
        )
        if strategy.num_replicas_in_sync > context.num_input_pipelines:
            views = views.rebatch(context.get_per_replica_batch_size(recipe.batch_size))
        return views.map(lambda pixels, labels: (pixels, labels, tf.gather(table, labels)))

    # From the history alone, so that a resumed run cuts the rate when an unbroken one would.
    plateau = keras.callbacks.LearningRateScheduler(
        lambda epoch, rate: recipe.plateau_rate([row[SCORE] for row in checkpoint.history])
    )
    callbacks = [
        Watchdog(data.class_counts, table, 1 + AUXILIARY_WEIGHT * (len(model.outputs) - 1)),
        *[plateau] * (recipe.schedule == "plateau"),
        *extra,
        stopping,
        *(
            [keras.callbacks.TensorBoard(folder / "tensorboard", write_graph=False)]
            if writes
            else []
        ),
        *averaging,
        checkpoint,
        Progress("Training", first),
    ]
    validation = data.centre_crops(data.labelled("validation"), size, recipe.batch_size)
    with distribution.working_fit(model, validation.element_spec):
        model.fit(
            strategy.distribute_datasets_from_function(shard),
            validation_data=validation,
            epochs=epochs,
            initial_epoch=first,
            steps_per_epoch=steps,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
    return checkpoint.history
