"""Print the likeliest labels for photos. Several models form an ensemble."""

import dataclasses
import itertools
from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, printable
from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.progress import logger


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.SERVED_HELP)
    parser.add_argument(
        "images",
        nargs="+",
        metavar="IMAGE",
        help="files, or folders of them, after any more models",
    )
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="labels for each photo (default: 5)"
    )
    parser.add_argument(
        "--explain", action="store_true", help="save a map of where each photo shows its class"
    )
    parser.add_argument(
        "--out", default="explanations", metavar="DIR", help="for the maps (default: explanations)"
    )
    flags.add_prediction(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.opening import is_model, open_ensemble
    from keras_googlenet.inference.explanation import explain, save_new

    require_range("--top", arguments.top, 1, 1e9)
    others = list(itertools.takewhile(is_model, arguments.images[:-1]))
    paths = [path for given in arguments.images[len(others) :] for path in _photos_in(given)]
    model = open_ensemble([arguments.model, *others], **flags.prediction_arguments(arguments))
    failures = 0
    for path, row in zip(paths, model.probabilities(paths), strict=True):
        if isinstance(row, Exception):
            if len(paths) == 1:
                raise row
            failures += 1
            logger.warning("%s", printable(row))
            continue
        ranked, saved = model.rank(row, arguments.top), {}
        if arguments.explain:
            picture = explain(model, path, ranked[0].label)
            saved["explanation"] = str(save_new(picture, Path(arguments.out), Path(path).stem))
        if arguments.json:
            print_json(
                {"image": path, "predictions": list(map(dataclasses.asdict, ranked))} | saved
            )
        else:
            labels = ", ".join(f"{p.label} {p.probability:.1%}" for p in ranked)
            print(printable(" -> ".join([f"{path}: {labels}", *saved.values()])))
    if failures:
        raise UsageError(f"{failures} of {len(paths)} files could not be read.")


def _photos_in(given: str) -> list[str]:
    from keras_googlenet.data.folders import find_photos

    found = [str(path) for path in find_photos(Path(given))] if Path(given).is_dir() else [given]
    if not found:
        raise UsageError(f"Found no photos in {given}.")
    return found
