"""Turn a Keras classifier, or the ImageNet weights, into a verified bundle."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import command_line, print_json, printable
from keras_googlenet.core.workspace import PAGE_FILE, TFLITE_FILE

if TYPE_CHECKING:
    from keras_googlenet.report.records import Report
from keras_googlenet.compression.options import ExportOptions

EXAMPLE = "export model.keras --data photos/ --out result/"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .keras or .h5 file, a bundle, imagenet, BVLC's .onnx file, or a name such as vgg16",
    )
    parser.add_argument(
        "--data", metavar="DATA", help="photos to calibrate and check with; labels are optional"
    )
    flags.add_hints(parser)
    flags.add_job(parser)
    flags.add_export(parser)


def execute(arguments: Namespace) -> None:
    options = flags.record(ExportOptions, arguments)
    from keras_googlenet.bundle.exporting import export

    report = export(
        arguments.model,
        arguments.out,
        arguments.data,
        options,
        labels=arguments.labels,
        data_dir=arguments.data_dir,
    )
    print_report(report, arguments.out, arguments.json)


def print_report(report: Report, out: str, as_json: bool, photo: object = "PHOTO") -> None:
    if as_json:
        print_json(report.to_json())
        return
    for name, value in report.headlines().items():
        print(f"{name:<12}{printable(value)}")
    for check in report.warnings:
        print(f"{'Warning':<12}{check.name}: {check.detail}. {check.remedy}")
    for name, file in (("Model", TFLITE_FILE), ("Report", PAGE_FILE)):
        print(f"{name:<12}{printable(Path(out, file))}")
    print("\nNext:")
    for words in (("predict", Path(out), photo), ("benchmark", Path(out)), ("serve", Path(out))):
        print(f"  {command_line(*words)}")
