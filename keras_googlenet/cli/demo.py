"""Try the whole job on built-in handwritten digits, with no network."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli.export import print_report

EXAMPLE = "demo --boxes"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--boxes", action="store_true", help="train a detector on generated shapes instead"
    )
    parser.add_argument(
        "--out", default="googlenet-demo", metavar="DIR", help="default: googlenet-demo"
    )


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.demo import run_demo

    report, photo = run_demo(arguments.out, arguments.boxes)
    print_report(report, arguments.out, arguments.json, photo)
