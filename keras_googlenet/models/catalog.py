"""The networks that `--model` and `summary` know by name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_googlenet.core.errors import UsageError
from keras_googlenet.models import bvlc, constrained, googlenet_torchvision, pretrained, vgg
from keras_googlenet.models.googlenet import GoogLeNet
from keras_googlenet.models.storage import load_model

DEFAULT = "googlenet"


@dataclasses.dataclass(frozen=True)
class Network:
    """One network.

    Attributes:
        build: Takes `weights`, `input_shape`, `classes` and `width`.
        options: More arguments for training, from the normalization and the stem that the recipe
            or the starting weights call for.
        download: Returns the file of its ImageNet weights.
        recipes: This family's own recipes, under the names that all families share.
        any_size: Whether the same weights fit every input size.
    """

    build: Callable[..., keras.Model]
    options: Callable[[str | None, str], dict[str, Any]]
    download: Callable[[], Path] = pretrained.unpublished
    recipes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    any_size: bool = True

    def trainable(
        self,
        network: Callable[..., Callable[..., keras.Model]],
        classes: int,
        start: Path | None,
        normalization: str | None,
        width: float,
    ) -> Callable[[int, Path | None], keras.Model]:
        """Returns a function from an input size and weights to the model that suits `start`.

        `network` is the task's.
        """
        stem = "separable"
        if start is not None and start.suffix == ".keras":
            names = {layer.name for layer in load_model(start).layers}
            batch = any(name.endswith("_bn") for name in names)
            normalization = "batch" if batch else "lrn" if "lrn1" in names else None
            stem = "separable" if "conv1_depthwise" in names else "plain"
        elif start is not None:
            normalization, stem = "lrn", "plain"
        build = network(self, classes, width=width, **self.options(normalization, stem))
        return lambda size, weights: build(weights=weights, input_shape=(size, size, 3))


def _inception_options(normalization: str | None, stem: str) -> dict[str, Any]:
    return {"auxiliary": True, "normalization": normalization, "stem": stem}


def _chain_options(normalization: str | None, stem: str) -> dict[str, Any]:
    return {"normalization": "batch" if normalization == "batch" else None}


def _googlenet(**switches: Any) -> Network:
    return Network(functools.partial(GoogLeNet, **switches), _inception_options)


def _vgg(configuration: str) -> Network:
    build, download = (functools.partial(f, configuration) for f in (vgg.VGG, vgg.download))
    recipes = {"paper": "vgg", "fine-tune": "vgg-fine-tune"}
    return Network(build, _chain_options, download, recipes, any_size=False)


def _constrained(configuration: str) -> Network:
    build = functools.partial(constrained.Constrained, configuration)
    recipes = {"paper": "constrained", "fine-tune": "constrained-fine-tune"}
    return Network(build, _chain_options, recipes=recipes, any_size=False)


NETWORKS = {
    DEFAULT: Network(GoogLeNet, _inception_options, bvlc.download),
    "googlenet-naive": _googlenet(reductions=False, pool_projections=False),
    "googlenet-reductions-only": _googlenet(pool_projections=False),
    "googlenet-projections-only": _googlenet(reductions=False),
    "googlenet-torchvision": Network(
        googlenet_torchvision.TorchvisionGoogLeNet,
        lambda normalization, stem: {"auxiliary": True},
        googlenet_torchvision.download,
    ),
    **{f"vgg-{name}": _vgg(name) for name in vgg.TABLE_1},
    "vgg16": _vgg("d"),
    "vgg19": _vgg("e"),
    **{f"constrained-{name}": _constrained(name) for name in constrained.CONFIGURATIONS},
}


def find_network(name: str) -> Network:
    if name not in NETWORKS:
        raise UsageError(f"No network is named {name!r}. The names are {', '.join(NETWORKS)}.")
    return NETWORKS[name]


def is_ours(model: keras.Model) -> bool:
    """Tells whether a model is one of these networks, or is built on one."""
    return {"normalize", "pool1"} <= {layer.name for layer in model._flatten_layers()}


def family_recipes(model: keras.Model) -> Mapping[str, str]:
    """Returns the recipes of the family that built a model, which its name's first word gives."""
    family = model.name.partition("_")[0]
    return next((n.recipes for name, n in NETWORKS.items() if name.partition("-")[0] == family), {})
