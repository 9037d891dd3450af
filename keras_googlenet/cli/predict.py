"""Print the likeliest labels for photos. Several models form an ensemble."""

import contextlib
import itertools
from argparse import ArgumentParser, Namespace
from pathlib import Path

from keras_googlenet.cli import flags
from keras_googlenet.cli.output import print_json, printable
from keras_googlenet.cli.table import prediction_table
from keras_googlenet.core.errors import UsageError, require_range
from keras_googlenet.core.progress import logger

EXPLANATIONS = "explanations"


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
        "--out",
        metavar="FILE.csv|DIR",
        help="a table with one row a photo, or a folder for --explain (default: explanations)",
    )
    flags.add_prediction(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.locating import is_model
    from keras_googlenet.bundle.opening import OpenOptions, open_ensemble
    from keras_googlenet.inference.explanation import explain, save_new
    from keras_googlenet.tasks import task_of

    require_range("--top", arguments.top, 1, 1e9)
    out = Path(arguments.out or EXPLANATIONS)
    if not (tabled := out.suffix.lower() == ".csv") and arguments.out and not arguments.explain:
        raise UsageError("--out takes a .csv file, or with --explain a folder.")
    others = list(itertools.takewhile(is_model, arguments.images[:-1]))
    paths = [path for given in arguments.images[len(others) :] for path in _photos_in(given)]
    model = open_ensemble([arguments.model, *others], flags.record(OpenOptions, arguments))
    if others:
        logger.info("An ensemble of %d models", model.model_count)
    task, failures = task_of(model.spec), 0
    with prediction_table(out) if tabled else contextlib.nullcontext() as add_row:
        for path, row in zip(paths, model.probabilities(paths), strict=True):
            if isinstance(row, Exception):
                if len(paths) == 1:
                    raise row
                failures += 1
                logger.warning("%s", printable(row))
                if add_row:
                    add_row(path, [], False, row.reason)
                continue
            shown, chosen = task.decode(model, row, arguments.top)
            sure = any(prediction.sure for prediction in shown)
            answer = {"image": path, "sure": sure, "labels": [p.label for p in chosen if p.sure]}
            answer["predictions"] = [
                {"label": p.label, "probability": p.probability} for p in shown
            ]
            answer |= {"ensemble": model.model_count} if others else {}
            text = f"{path}: {task.describe(shown)}"
            if arguments.explain:
                folder = Path(EXPLANATIONS) if tabled else out
                saved = save_new(explain(model, path, shown[0].label), folder, Path(path).stem)
                answer["explanation"], text = str(saved), f"{text} -> {saved}"
            if add_row:
                add_row(path, chosen, sure, "")
            if arguments.json:
                print_json(answer)
            elif not add_row:
                print(printable(text))
    if tabled:
        logger.info("Wrote %d rows to %s", len(paths), printable(out))
    if failures:
        raise UsageError(f"{failures} of {len(paths)} files could not be read.")


def _photos_in(given: str) -> list[str]:
    from keras_googlenet.data.folders import find_photos

    found = [str(path) for path in find_photos(Path(given))] if Path(given).is_dir() else [given]
    if not found:
        raise UsageError(f"Found no photos in {given}.")
    return found
