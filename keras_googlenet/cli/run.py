"""Check the photos, train, compress, export, verify, benchmark and report."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.export import print_report


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_job(parser)
    flags.add_training(parser)
    flags.add_export(parser)


def execute(arguments: Namespace) -> None:
    options = flags.export_arguments(arguments) | flags.training_arguments(arguments)
    from keras_googlenet.bundle.job import run

    report = run(arguments.data, arguments.out, data_dir=arguments.data_dir, **options)
    print_report(report, arguments.out, arguments.json)
