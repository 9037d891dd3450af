"""Measure accuracy or mAP, in all and by class. Several models form an ensemble."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable
from keras_googlenet.core.progress import logger

EXAMPLE = "evaluate result/ photos/"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=flags.SERVED_HELP)
    flags.add_split(parser)
    flags.add_prediction(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.evaluating import evaluate
    from keras_googlenet.bundle.opening import OpenOptions

    options = flags.record(OpenOptions, arguments)
    result = evaluate(
        arguments.models,
        arguments.data,
        options,
        split=arguments.split,
        data_dir=arguments.data_dir,
    )
    for name, reason in result.skipped.items():
        logger.warning("Skipped %s: %s", printable(name), reason)
    if arguments.json:
        print_json(result.summary() | {"text": result.describe()})
        return
    headings, rows = result.table()
    print_table(["Class", *headings], ([name, *cells] for name, cells in rows.items()))
    print(f"\n{result.describe()}.\n{': '.join(result.certainty())}.")
    if result.skipped:
        print(f"{len(result.skipped)} unreadable files are not counted.")
