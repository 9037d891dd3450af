"""Compare two models on the same photos: wins, noise, size and latency."""

from argparse import ArgumentParser, Namespace

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable

LISTED_WINS = 10
REASONS = {"trained_on": "that a model learnt from", "unshared_class": "of a class that one lacks"}

EXAMPLE = "compare result/ better/ photos/"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help=flags.SERVED_HELP)
    parser.add_argument("new", metavar="NEW", help="likewise")
    flags.add_split(parser)
    flags.add_prediction(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.comparing import compare
    from keras_googlenet.bundle.opening import OpenOptions

    given = arguments.old, arguments.new, arguments.data, flags.record(OpenOptions, arguments)
    contest = compare(*given, split=arguments.split, data_dir=arguments.data_dir)
    if arguments.json:
        print_json(contest.summary())
        return
    sides, rows = {"Old": contest.old, "New": contest.new}, []
    for name, side in sides.items():
        print(f"{name}: {side.evaluation.describe()}.")
        size = "-" if side.size_mb is None else f"{side.size_mb:.2f}"
        rows.append([name, len(side.wins), f"{side.latency_ms:.2f}", size])
    for reason, count in contest.left_out.items():
        if count:
            print(f"Left out {count} photos {REASONS[reason]}.")
    print()
    print_table(["Model", "Wins", "ms", "MB"], rows)
    for name, side in sides.items():
        if side.wins:
            more = " (--json lists all)" * (len(side.wins) > LISTED_WINS)
            print(f"\nOnly the {name.lower()} model is right, or nearer right, about{more}:")
            print("\n".join(f"  {printable(photo)}" for photo in side.wins[:LISTED_WINS]))
    verdict = f"The {contest.better} model is better" if contest.better else "That may be noise"
    print(f"\n{verdict} (p = {contest.p_value:.2g}).")
