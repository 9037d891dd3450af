"""Gets a model ready for `model.fit`."""

from typing import Any

import keras
from keras import layers

from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.spec import Hints
from keras_googlenet.graph.adapting import describe
from keras_googlenet.models.auxiliary import main_output
from keras_googlenet.models.catalog import family_recipes
from keras_googlenet.models.detector import PYRAMID
from keras_googlenet.models.layers import (
    FusedBatchNormalization,
    LocalResponseNormalization,
    QuickDepthwiseConv2D,
)
from keras_googlenet.models.pretrained import is_pretrained
from keras_googlenet.tasks import task_of
from keras_googlenet.training import hardware
from keras_googlenet.training.optimizers import ConvMuon
from keras_googlenet.training.recipes import Recipe, choose_recipe

WARM_UP = 0.05
# A cosine's peak is too high to hold for a whole run.
CONSTANT_SHARE = 0.25
LOW_PRECISION = (
    layers.Conv2D,
    QuickDepthwiseConv2D,
    layers.MaxPooling2D,
    layers.Concatenate,
    layers.ReLU,
    layers.ZeroPadding2D,
    FusedBatchNormalization,
    LocalResponseNormalization,
)


def compile_model(
    model: keras.Model,
    recipe: Recipe | str | None = None,
    *,
    epochs: int | None = None,
    steps_per_epoch: int | None = None,
) -> None:
    """Compiles a model with a recipe's optimizer, and the loss that its ending calls for.

    It freezes the recipe's pretrained layers, unless you have frozen some yourself, and moves the
    convolutions to bfloat16 where the hardware has it.

    Args:
        model: GoogLeNet, its detector, or a model of your own that
            ends in a softmax, sigmoids or logits.
        recipe: The default is `"fine-tune"` if the model has pretrained layers, else `"scratch"`.
        epochs: With `steps_per_epoch`, turns on the recipe's schedule. Without them the rate is a
            plain number, which callbacks such as `ReduceLROnPlateau` can change.
        steps_per_epoch: `len(data.train)`.
    """
    every_layer = model._flatten_layers(include_self=False)
    built = model if model.built else keras.models.clone_model(model, keras.Input((224, 224, 3)))
    spec, pretrained = describe(built, Hints(UNNAMED)), any(map(is_pretrained, every_layer))
    recipe = choose_recipe(recipe, pretrained, {**family_recipes(model), **task_of(spec).recipes})
    untouched = all(layer.trainable for layer in every_layer)
    for layer in every_layer:
        if untouched and is_pretrained(layer) and layer.name.startswith(recipe.frozen):
            layer.trainable = False
        if type(layer) in LOW_PRECISION and layer.dtype_policy.name == "float32":
            layer.dtype_policy = hardware.compute_policy()

    rate = learning_rate(recipe, epochs, steps_per_epoch)
    decay: dict[str, Any] = {"weight_decay": recipe.weight_decay or None}
    if recipe.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, recipe.momentum, global_clipnorm=10.0, **decay)
    elif recipe.optimizer == "muon":
        optimizer = ConvMuon(rate, hurried=[PYRAMID] * pretrained, beta_1=recipe.momentum, **decay)
    else:
        optimizer = keras.optimizers.Adam(rate, beta_1=recipe.momentum, **decay)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    loss, metrics = task_of(spec).losses(spec, main_output(built).shape[-1])
    # XLA is three times slower on a CPU, and has no LRN gradient on a GPU.
    model.compile(optimizer, loss, metrics=metrics, jit_compile=False)


def learning_rate(recipe: Recipe, epochs: int | None, steps_per_epoch: int | None) -> Any:
    """Returns the recipe's schedule, or a constant if it depends on what is not known yet."""
    if not (epochs and steps_per_epoch) or recipe.schedule == "plateau":
        return recipe.learning_rate * (CONSTANT_SHARE if recipe.schedule == "cosine" else 1)
    if recipe.schedule == "steps":
        return keras.optimizers.schedules.ExponentialDecay(
            recipe.learning_rate,
            recipe.decay_epochs * steps_per_epoch,
            recipe.decay,
            staircase=True,
        )
    if recipe.schedule == "milestones":
        rates = [recipe.learning_rate * recipe.decay**n for n in range(len(recipe.milestones) + 1)]
        last_steps = [epoch * steps_per_epoch - 1 for epoch in recipe.milestones]
        return keras.optimizers.schedules.PiecewiseConstantDecay(last_steps, rates)
    return cosine_schedule(recipe.learning_rate, epochs * steps_per_epoch)


def cosine_schedule(peak: float, steps: int) -> keras.optimizers.schedules.CosineDecay:
    warm_up = max(1, round(WARM_UP * steps))
    return keras.optimizers.schedules.CosineDecay(
        peak / 20, max(1, steps - warm_up), warmup_target=peak, warmup_steps=warm_up
    )
