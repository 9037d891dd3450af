"""Check the photos, train, compress, export, verify, benchmark and report."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.export import print_report
from keras_googlenet.compression.options import ExportOptions

EXAMPLE = "run photos/ --out result/ --max-macs 2e8"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_job(parser)
    flags.add_training(parser)
    flags.add_detector(parser)
    flags.add_export(parser)


def execute(arguments: Namespace) -> None:
    options = flags.record(ExportOptions, arguments)
    from keras_googlenet.training.options import TrainOptions

    training = flags.record(TrainOptions, arguments)
    from keras_googlenet.bundle.job import run

    report = run(arguments.data, arguments.out, training, options, data_dir=arguments.data_dir)
    print_report(report, arguments.out, arguments.json)
