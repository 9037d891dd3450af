"""Flags that several commands share."""

import dataclasses
from argparse import ArgumentParser, Namespace
from typing import Any

from keras_googlenet.compression.options import QUANTIZATIONS, ExportOptions

DATA_HELP = "a folder of class folders, a folder with train, val and test folders, or tfds:NAME"
MODEL_HELP = "a bundle folder, .tflite, .keras or SavedModel"
SERVED_HELP = f"{MODEL_HELP}, or a server's URL"
RECIPE_FLAGS = ("epochs", "batch_size", "learning_rate", "patience")


def add_data_dir(parser: ArgumentParser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="where TFDS keeps its sets")


def add_labels(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels", metavar="FILE", help="one class a line, for a model that carries none"
    )


def add_prediction(parser: ArgumentParser) -> None:
    add_labels(parser)
    parser.add_argument(
        "--crops", type=int, choices=(1, 10, 144, 150), default=1, help="averages this many views"
    )
    parser.add_argument(
        "--dense", action="store_true", help="classifies the whole photo, as VGG does"
    )
    parser.add_argument(
        "--scales",
        type=int,
        nargs="+",
        metavar="PIXELS",
        help="short sides for --crops and --dense",
    )
    parser.add_argument(
        "--timeout", type=float, default=30, metavar="S", help="for a server (default: 30)"
    )


def prediction_arguments(arguments: Namespace) -> dict[str, Any]:
    names = ("labels", "crops", "dense", "scales", "timeout")
    return {name: getattr(arguments, name) for name in names}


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
    parser.add_argument(
        "--no-mirror",
        action="store_false",
        dest="mirror",
        help="for classes that a mirror changes, such as letters",
    )
    add_data_dir(parser)


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--model",
        default="googlenet",
        metavar="NAME",
        help="googlenet (the default), googlenet-torchvision, vgg16, constrained-j-prime and more",
    )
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
        "--width",
        type=float,
        default=1.0,
        help="multiplies each layer's filters; needs --weights none",
    )


def training_arguments(arguments: Namespace) -> dict[str, Any]:
    from keras_googlenet.models.catalog import find_network
    from keras_googlenet.training.recipes import choose_recipe

    weights = None if arguments.weights.lower() == "none" else arguments.weights
    changes = {
        name: value for name in RECIPE_FLAGS if (value := getattr(arguments, name)) is not None
    }
    family = find_network(arguments.model).recipes
    recipe = choose_recipe(arguments.recipe, weights is not None, family)
    recipe = dataclasses.replace(recipe, **changes)
    if not arguments.mirror:
        unmirrored = dataclasses.replace(recipe.augmentation, flip=False)
        recipe = dataclasses.replace(recipe, augmentation=unmirrored)
    return {
        "model": arguments.model,
        "weights": weights,
        "recipe": recipe,
        "width": arguments.width,
    }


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
    parser.add_argument(
        "--thumbnails", action="store_true", help="copy the worst mistakes into the report"
    )


def export_arguments(arguments: Namespace) -> dict[str, Any]:
    options = {
        field.name: getattr(arguments, field.name) for field in dataclasses.fields(ExportOptions)
    }
    return dataclasses.asdict(ExportOptions(**options))
