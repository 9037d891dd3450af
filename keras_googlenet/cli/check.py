"""List the classes and splits, unreadable files, near copies and, if asked, doubtful labels."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, print_table, printable
from keras_googlenet.core.labels import abbreviate

GROUPS_SHOWN = 10

EXAMPLE = "check photos/ --suspects"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=flags.DATA_HELP)
    parser.add_argument(
        "--suspects", action="store_true", help="also list the labels that are probably wrong"
    )
    parser.add_argument(
        "--weights", default="imagenet", metavar="FILE", help="for --suspects (default: imagenet)"
    )
    parser.add_argument("--draw", metavar="DIR", help="save each photo with its boxes drawn on")
    flags.add_data_dir(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.data.sources import check_data

    inspection = check_data(arguments.data, arguments.data_dir)
    summary = inspection.summary()
    if arguments.draw:
        from keras_googlenet.inference.drawing import draw_labels

        draw_labels(inspection, Path(arguments.draw))
    if arguments.suspects:
        from keras_googlenet.bundle.suspects import find_suspects

        summary["suspects"] = [*map(vars, find_suspects(inspection, arguments.weights))]
    if arguments.json:
        print_json(summary)
    else:
        rows = [[name, *counts.values()] for name, counts in summary["classes"].items()]
        print_table(["class", *summary["splits"]], [*rows, ["all", *summary["splits"].values()]])
        if inspection.validation_from_train:
            print("\nThere is no val split, so validation is a slice of train.")
        if boxes := summary.get("boxes"):
            print()
            rows = [[name, *counts.values()] for name, counts in boxes.items()]
            print_table(["boxes of", *next(iter(boxes.values()))], rows)
        _print_groups(summary["groups"])
        for finding in inspection.findings:
            print(f"\n{finding.kind.replace('_', ' ').capitalize()} ({printable(finding.detail)})")
            print("\n".join(f"  {printable(subject)}" for subject in finding.subjects))
        if arguments.suspects:
            print(f"\n{len(summary['suspects'])} doubtful labels, the most doubtful first:")
            rows = [
                [s["image"], s["label"], s["likely"], f"{s['doubt']:.0%}"]
                for s in summary["suspects"]
            ]
            print_table(["photo", "label", "likely", "doubt"], rows)
        print(f"\n{summary['found']} files, {summary['left_out']} left out.")
    inspection.require_trainable()


def _print_groups(groups: list[dict[str, list[str]]]) -> None:
    sizes = [sum(map(len, group.values())) for group in groups]
    if groups:
        more = f" (the {GROUPS_SHOWN} largest; --json lists all)" if groups[GROUPS_SHOWN:] else ""
        print(f"\nGroups of near copies or one scene: {len(groups)}, of {sum(sizes)} photos{more}")
    for group, size in zip(groups[:GROUPS_SHOWN], sizes, strict=False):
        names = [name for split in group.values() for name in split]
        print(f"  {size} in {' and '.join(group)}: {abbreviate(names, 3)}")
