"""Turn a .keras file, or the ImageNet weights, into a verified bundle."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import command_line, print_json, printable
from keras_googlenet.core.workspace import PAGE_FILE, TFLITE_FILE
from keras_googlenet.report.records import Report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .keras file, a bundle folder, imagenet, BVLC's .onnx file, or a name such as vgg16",
    )
    parser.add_argument(
        "--data", metavar="DATA", help="photos to calibrate and check with; labels are optional"
    )
    flags.add_labels(parser)
    flags.add_job(parser)
    flags.add_export(parser)


def execute(arguments: Namespace) -> None:
    options = flags.export_arguments(arguments)
    from keras_googlenet.bundle.exporting import export

    report = export(
        arguments.model,
        arguments.out,
        arguments.data,
        labels=arguments.labels,
        data_dir=arguments.data_dir,
        **options,
    )
    print_report(report, arguments.out, arguments.json)


def print_report(report: Report, out: str, as_json: bool, photo: object = "PHOTO") -> None:
    if as_json:
        print_json(report.to_json())
        return
    for name, value in report.headlines().items():
        print(f"{name:<12}{printable(value)}")
    for check in report.warnings:
        print(f"{'Warning':<12}{check['name']}: {check['detail']}. {check['remedy']}")
    for name, file in (("Model", TFLITE_FILE), ("Report", PAGE_FILE)):
        print(f"{name:<12}{printable(Path(out, file))}")
    print("\nNext:")
    out = str(Path(out).absolute()) if out.startswith("-") else out
    for words in (("predict", out, photo), ("benchmark", out), ("serve", out)):
        print(f"  {command_line(*words)}")
