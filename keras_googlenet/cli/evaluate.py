"""Measure top-1, top-5 and per-class accuracy. Several models form an ensemble."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable
from keras_googlenet.core.progress import logger


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=flags.SERVED_HELP)
    parser.add_argument("data", metavar="DATA", help=flags.DATA_HELP)
    parser.add_argument(
        "--split",
        choices=("test", "validation", "train"),
        help="default: the first of these that exists",
    )
    flags.add_prediction(parser)
    flags.add_data_dir(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.opening import evaluate

    result = evaluate(
        arguments.models,
        arguments.data,
        split=arguments.split,
        data_dir=arguments.data_dir,
        **flags.prediction_arguments(arguments),
    )
    for name, reason in result.skipped.items():
        logger.warning("Skipped %s: %s", printable(name), reason)
    summary = result.summary()
    if arguments.json:
        print_json(summary)
        return
    rows = [
        (
            name,
            row["count"],
            f"{row['top1']:.1%}",
            "-" if row["precision"] is None else f"{row['precision']:.1%}",
        )
        for name, row in summary["per_class"].items()
    ]
    print_table(("class", "photos", "top-1", "precision"), rows)
    low, high = result.interval
    print(
        f"\nTop-1 {result.top1:.1%} ({result.correct} of {result.count}; 95% interval {low:.1%} "
        f"to {high:.1%}), top-5 {result.top5:.1%}"
    )
    if result.skipped:
        print(f"{len(result.skipped)} unreadable files are not counted.")
