"""Trains a network in an output folder, and resumes from what is there."""

import contextlib
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_googlenet.core import ownership
from keras_googlenet.core.cost import PAPER_MACS, describe_excess
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import PathLike, plain_path, write_json
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import SETTINGS_FILE, TRAINED_FILE, TRAINING_FOLDER
from keras_googlenet.data.history import remembering
from keras_googlenet.graph.reading import count_cost
from keras_googlenet.models import catalog, pretrained
from keras_googlenet.models.auxiliary import AUXILIARY_WEIGHT
from keras_googlenet.models.storage import attach_spec, load_model, save_model
from keras_googlenet.tasks import task_of
from keras_googlenet.training import distribution, hardware
from keras_googlenet.training.averaging import PolyakAverage
from keras_googlenet.training.checkpoints import CHECKPOINT_FILE, Checkpoint
from keras_googlenet.training.compiling import compile_model
from keras_googlenet.training.dataset import Dataset, open_data, origin_of
from keras_googlenet.training.options import TrainOptions
from keras_googlenet.training.progress import Progress
from keras_googlenet.training.records import FINISHED_FILE, History, TrainingRecord, read_history
from keras_googlenet.training.runs import Run, plan_run
from keras_googlenet.training.watchdog import SCORE, Watchdog

type Callbacks = Sequence[keras.callbacks.Callback]


@dataclasses.dataclass(frozen=True)
class Training(TrainingRecord):
    """A finished run: its `settings`, its `history` of `metric`, and the best epoch's `model`."""

    model: keras.Model
    metric: str

    @property
    def best(self) -> dict[str, float]:
        return max(self.history, key=lambda row: row[SCORE])


def train(
    data: Dataset | PathLike,
    out: PathLike,
    options: TrainOptions | None = None,
    *,
    callbacks: Callbacks = (),
    data_dir: PathLike | None = None,
    max_macs: float = PAPER_MACS,
    **fields: Any,
) -> Training:
    """Trains a network, with its auxiliary heads if it has any, and writes `out/trained.keras`.

    The same call again resumes after the last whole epoch, or returns the finished run.

    Args:
        data: A folder, a CSV file, `"tfds:NAME"`, or the result of `load_dataset`.
        out: The folder for the model, and for checkpoints and logs under `training/`.
        options: The settings as one record.
        callbacks: More Keras callbacks.
        data_dir: Where TFDS keeps its sets.
        max_macs: The budget that you will export with. Another network that is over it gets a
            warning before it trains.
        **fields: Those of `TrainOptions`, such as `weights` or `recipe`.

    Raises:
        UsageError: If the data cannot be trained on, or `out` is in use or holds other files.
        CheckError: If training diverges or stays at chance.
    """
    options = dataclasses.replace(options or TrainOptions(), **fields)
    writes = distribution.is_writer(distribution.choose_strategy())
    claiming = ownership.claim(out, ownership.TRAINS, origin_of(data))
    with claiming if writes else contextlib.nullcontext() as claim:
        run = plan_run(open_data(data, data_dir), Path(out), options)
        if (name := run.settings["model"]) != catalog.DEFAULT:
            macs = count_cost(run.network(run.data.spec.size[0], None)).macs
            if macs > max_macs:
                logger.warning(
                    "%s Otherwise it is compressed.", describe_excess(name, macs, max_macs)
                )
        return carry_out(run, Path(out), claim, callbacks)


def carry_out(
    run: Run, out: Path, claim: ownership.Claim | None, callbacks: Callbacks = ()
) -> Training:
    """Trains what remains of a run. Only the worker with the claim writes."""
    strategy, folder = distribution.choose_strategy(), out / TRAINING_FOLDER
    finished, spec, photos = folder / FINISHED_FILE, run.data.spec, run.data.labelled("train")
    spec = spec.replace(seen=remembering(spec.seen, photos))
    distribution.require_agreement(strategy, [run.settings, finished.exists()])
    if finished.exists():
        logger.info("Training in %s has finished already", out)
        trained, history = load_model(finished), read_history(folder)
    else:
        keras.utils.set_random_seed(run.settings["seed"])
        with strategy.scope():
            learner = run.network(run.view_size, run.start)
        prior = task_of(spec).first_logits(run.data.presence(photos))
        pretrained.start_heads(learner, spec.labels, prior, run.start)
        if claim:
            folder.mkdir(exist_ok=True)
            write_json(folder / SETTINGS_FILE, run.settings)
        with plain_path(folder) as plain:
            history = _fit(learner, run, folder, plain / "tensorboard", callbacks)
        trained = run.network(spec.size[0], None)
        trained.set_weights(learner.get_weights())
        if claim:
            save_model(trained, finished, spec)
    attach_spec(trained, spec)
    if claim:
        shutil.copyfile(finished, claim.staging / TRAINED_FILE)
        claim.publish([TRAINED_FILE])
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return Training(run.settings, history, trained, task_of(spec).metric)


def _fit(model: keras.Model, run: Run, folder: Path, logs: Path, extra: Callbacks) -> History:
    """Runs the epochs that remain, and leaves the best one's weights in the model."""
    data, recipe, task = run.data, run.recipe, task_of(run.data.spec)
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
        "%s epoch %d of %d, on %d photos, using %s",
        "Resuming at" if first else "Starting",
        first + 1,
        epochs,
        len(photos),
        hardware.describe_devices(),
    )

    presence, weights = data.presence(photos), np.ones(len(photos), np.float32)
    if recipe.balance_classes:
        weights = task.photo_weights(presence, data.class_weights)

    def shard(context: tf.distribute.InputContext) -> tf.data.Dataset:
        place = (context.input_pipeline_id, context.num_input_pipelines)
        views = data.random_views(
            photos,
            [data.targets(photos), weights],
            size,
            recipe.batch_size,
            recipe.augmentation,
            run.settings["seed"],
            first * steps,
            place,
        )
        if strategy.num_replicas_in_sync > context.num_input_pipelines:
            views = views.rebatch(context.get_per_replica_batch_size(recipe.batch_size))
        return views

    # From the history alone, so that a resumed run cuts the rate when an unbroken one would.
    plateau = keras.callbacks.LearningRateScheduler(
        lambda epoch, rate: recipe.plateau_rate([row[SCORE] for row in checkpoint.history])
    )
    callbacks = [
        Watchdog(task, presence, weights, 1 + AUXILIARY_WEIGHT * (len(model.outputs) - 1)),
        *[plateau] * (recipe.schedule == "plateau"),
        *extra,
        stopping,
        *[keras.callbacks.TensorBoard(logs, write_graph=False)] * writes,
        *averaging,
        checkpoint,
        Progress("Training", first, task.metric),
    ]
    validation = data.framed(data.labelled("validation"), size, recipe.batch_size)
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
