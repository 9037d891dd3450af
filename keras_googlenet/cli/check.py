"""List the classes and splits, and every unreadable or duplicate file."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=flags.DATA_HELP)
    flags.add_data_dir(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.data.sources import check_data

    inspection = check_data(arguments.data, arguments.data_dir)
    summary = inspection.summary()
    if arguments.json:
        print_json(summary)
    else:
        rows = [[name, *counts.values()] for name, counts in summary["classes"].items()]
        print_table(["class", *summary["splits"]], [*rows, ["all", *summary["splits"].values()]])
        if inspection.validation_from_train:
            print("\nThere is no val folder, so validation is a slice of train.")
        for finding in inspection.findings:
            print(f"\n{finding.kind.replace('_', ' ').capitalize()} ({printable(finding.detail)})")
            print("\n".join(f"  {printable(subject)}" for subject in finding.subjects))
        print(f"\n{summary['found']} files, {summary['left_out']} left out.")
    inspection.require_trainable()
