"""Flags that several commands share."""

import dataclasses
from argparse import ArgumentParser, Namespace
from typing import Any

from keras_googlenet.optimization.options import QUANTIZATIONS, ExportOptions

DATA_HELP = "a folder of class folders, a folder with train, val and test folders, or tfds:NAME"
MODEL_HELP = "a bundle folder, .tflite, .keras or SavedModel"
RECIPE_FLAGS = ("epochs", "batch_size", "learning_rate", "patience")


def add_data_dir(parser: ArgumentParser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="where TFDS keeps its sets")


def add_labels(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels", metavar="FILE", help="one class a line, for a model that carries none"
    )


def add_address(parser: ArgumentParser, port: int) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="0.0.0.0 opens it to your network (default: this machine only)",
    )
    parser.add_argument(
        "--port", type=int, default=port, metavar="N", help=f"0 is any free one (default: {port})"
    )


def add_job(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument(
        "--image-size", type=int, metavar="N", help="the input's side (default: 224)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="makes the run repeatable (default: 0)"
    )
    add_data_dir(parser)


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--weights",
        default="imagenet",
        metavar="imagenet|none|FILE",
        help="where to start (default: imagenet)",
    )
    group.add_argument(
        "--recipe", metavar="NAME", help="fine-tune, scratch or paper (default: by --weights)"
    )
    group.add_argument(
        "--epochs", type=int, metavar="N", help="default: by the recipe and the number of photos"
    )
    group.add_argument("--batch-size", type=int, metavar="N", help="over all devices")
    group.add_argument("--learning-rate", type=float, metavar="RATE")
    group.add_argument(
        "--patience", type=int, metavar="N", help="stop after this many epochs without a better one"
    )
    group.add_argument(
        "--no-mirror",
        action="store_true",
        help="for classes that a mirror changes, such as letters",
    )
    group.add_argument(
        "--width",
        type=float,
        default=1.0,
        help="multiplies each layer's filters; needs --weights none",
    )


def training_arguments(arguments: Namespace) -> dict[str, Any]:
    from keras_googlenet.training.recipes import choose_recipe

    weights = None if arguments.weights.lower() == "none" else arguments.weights
    changes = {
        name: value for name in RECIPE_FLAGS if (value := getattr(arguments, name)) is not None
    }
    recipe = dataclasses.replace(
        choose_recipe(arguments.recipe, pretrained=weights is not None), **changes
    )
    if arguments.no_mirror:
        unmirrored = dataclasses.replace(recipe.augmentation, flip=False)
        recipe = dataclasses.replace(recipe, augmentation=unmirrored)
    return {"weights": weights, "recipe": recipe, "width": arguments.width}


def add_export(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("budget and quantization")
    group.add_argument(
        "--max-macs", type=float, metavar="N", help="multiply-adds for one image (default: 1.5e9)"
    )
    group.add_argument(
        "--max-latency-ms", type=float, metavar="MS", help="on one thread of this machine"
    )
    group.add_argument(
        "--max-accuracy-drop",
        type=float,
        metavar="POINTS",
        help="top-1 that may be lost (default: 1)",
    )
    group.add_argument("--quantization", choices=QUANTIZATIONS, default="int8")
    group.add_argument("--qat", action="store_true", help="always run quantization-aware training")
    group.add_argument(
        "--sparsity",
        type=float,
        metavar="SHARE",
        help="zero this share of the weights, for a smaller download",
    )
    group.add_argument(
        "--clusters",
        type=int,
        metavar="N",
        help="give each layer N weight values, for a smaller download",
    )
    group.add_argument(
        "--distill-steps",
        type=int,
        metavar="N",
        help="training steps for each compressed candidate",
    )


def export_arguments(arguments: Namespace) -> dict[str, Any]:
    options = {
        field.name: getattr(arguments, field.name) for field in dataclasses.fields(ExportOptions)
    }
    return dataclasses.asdict(ExportOptions(**options))
