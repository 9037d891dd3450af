"""Print the likeliest labels for photos."""

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, printable
from keras_googlenet.errors import UsageError, require_range
from keras_googlenet.runtime.progress import logger


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="files, or folders of them")
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="labels for each photo (default: 5)"
    )
    flags.add_labels(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.opening import open_model
    from keras_googlenet.runtime.folders import find_photos

    require_range("--top", arguments.top, 1, 1e9)
    paths = []
    for given in arguments.images:
        found = (
            [str(path) for path in find_photos(Path(given))] if Path(given).is_dir() else [given]
        )
        if not found:
            raise UsageError(f"Found no photos in {given}.")
        paths += found
    model = open_model(arguments.model, arguments.labels)
    failures = 0
    for path, row in zip(paths, model.probabilities(paths), strict=True):
        if isinstance(row, Exception):
            if len(paths) == 1:
                raise row
            failures += 1
            logger.warning("%s", printable(row))
        elif arguments.json:
            print_json(
                {
                    "image": path,
                    "predictions": list(map(dataclasses.asdict, model.rank(row, arguments.top))),
                }
            )
        else:
            ranked = ", ".join(
                f"{p.label} {p.probability:.1%}" for p in model.rank(row, arguments.top)
            )
            print(printable(f"{path}: {ranked}"))
    if failures:
        raise UsageError(f"{failures} of {len(paths)} files could not be read.")
