"""Flags that several commands share."""

import dataclasses
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from keras_googlenet.compression.options import QUANTIZATIONS
from keras_googlenet.core.spec import DETECTORS, FRAMINGS, PROPOSALS

DATA_HELP = "class folders or splits of them, a CSV file, tfds:NAME, or VOC, COCO or YOLO boxes"
MODEL_HELP = "a bundle folder, .tflite, .keras, .h5 or SavedModel"
SERVED_HELP = f"{MODEL_HELP}, or a server's URL"


def record[Record](kind: type[Record], arguments: Namespace) -> Record:
    """Returns a dataclass of options, from the flags that have its fields' names."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in vars(arguments).items() if name in names})


def add_framing(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--framing",
        choices=FRAMINGS,
        help="show the model the whole photo or its middle (default: the model's own, or whole)",
    )


def add_split(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--split", metavar="test|val|train", help="default: the first of these that exists"
    )
    add_data_dir(parser)


def add_data_dir(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data-dir", metavar="DIR", help="where TFDS keeps its sets (default: its own)"
    )


def add_hints(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--pixel-range",
        nargs="+",
        metavar="RANGE",
        help="what a model from elsewhere takes: LOW HIGH, such as -1 1, or caffe or torch "
        "(default: 0 255)",
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="one class a line, for a model that carries none"
    )


def add_prediction(parser: ArgumentParser) -> None:
    add_hints(parser)
    add_framing(parser)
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
        help="short sides for --crops and --dense (default: the papers')",
    )
    parser.add_argument(
        "--timeout", type=float, default=30, metavar="S", help="for a server (default: 30)"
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
        "--image-size",
        type=int,
        metavar="N",
        help="the input's side (default: 224, or more for small objects; the search may go lower)",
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
    add_framing(parser)
    add_data_dir(parser)


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    group = parser.add_argument_group("training")
    group.add_argument(
        "--model",
        metavar="NAME",
        help="googlenet (the default), googlenet-torchvision, vgg16, constrained-j-prime and more",
    )
    group.add_argument(
        "--weights",
        default="imagenet",
        type=lambda name: None if name.lower() == "none" else name,
        metavar="imagenet|none|FILE|BUNDLE",
        help="where to start (default: imagenet)",
    )
    group.add_argument(
        "--recipe", metavar="NAME", help="fine-tune, scratch or paper (default: by --weights)"
    )
    group.add_argument(
        "--epochs", type=int, metavar="N", help="default: by the recipe and the number of photos"
    )
    group.add_argument(
        "--batch-size", type=int, metavar="N", help="over all devices (default: by the recipe)"
    )
    group.add_argument(
        "--learning-rate", type=float, metavar="RATE", help="the peak (default: by the recipe)"
    )
    group.add_argument(
        "--patience",
        type=int,
        metavar="N",
        help="stop after this many epochs without a better one (default: by the recipe)",
    )
    group.add_argument(
        "--width",
        type=float,
        help="multiplies each layer's filters; needs --weights none (default: 1)",
    )


def add_detector(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("boxes")
    group.add_argument(
        "--detector",
        choices=DETECTORS,
        help="rcnn is the paper's, for study (default: single-shot)",
    )
    group.add_argument(
        "--proposals",
        choices=PROPOSALS,
        default="paper",
        help="R-CNN's regions: coarse search and 200 learned boxes, or fine search alone",
    )
    group.add_argument(
        "--box-regression", action="store_true", help="R-CNN moves each region onto its object"
    )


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
        help="top-1, mAP or mAP50 that may be lost (default: 1)",
    )
    group.add_argument(
        "--quantization", choices=QUANTIZATIONS, default="int8", help="the numbers in the .tflite"
    )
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
        help="training steps for each compressed candidate (default: by its size)",
    )
    parser.add_argument(
        "--calibrate",
        action=BooleanOptionalAction,
        help='calibrate the probabilities, and say "not sure" of unfamiliar photos (default: for '
        "this package's networks)",
    )
    parser.add_argument(
        "--thumbnails", action="store_true", help="copy the worst mistakes into the report"
    )
