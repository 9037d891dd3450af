"""Print the likeliest labels, or the boxes, for photos. Several models form an ensemble."""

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

EXAMPLE = "predict result/ photos/ --out answers.csv"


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
        help="a table of the answers, or a folder for --explain (default: explanations)",
    )
    parser.add_argument("--draw", metavar="DIR", help="save each photo with its boxes drawn on")
    flags.add_prediction(parser)


def execute(arguments: Namespace) -> None:
    from keras_googlenet.bundle.locating import is_model
    from keras_googlenet.bundle.opening import OpenOptions, open_ensemble
    from keras_googlenet.images.decoding import decode
    from keras_googlenet.inference.drawing import draw_boxes, save_new
    from keras_googlenet.inference.explanation import explain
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
    if arguments.draw and not model.spec.has_boxes:
        raise UsageError("--draw needs a detector. For a classifier, use --explain.")
    task, failures = task_of(model.spec), 0
    with prediction_table(out, task.columns) if tabled else contextlib.nullcontext() as add_rows:
        for path, row in zip(paths, model.confident().probabilities(paths), strict=True):
            if isinstance(row, Exception):
                if len(paths) == 1:
                    raise row
                failures += 1
                logger.warning("%s", printable(row))
                if add_rows:
                    add_rows(path, [], row.reason)
                continue
            answer = task.answer(model, row, path, arguments.top)
            fields, text = {"image": path} | answer.fields, f"{path}: {answer.text}"
            fields |= {"ensemble": model.model_count} if others else {}
            stem = Path(path).stem[:100]
            if arguments.explain:
                folder = Path(EXPLANATIONS) if tabled else out
                saved = save_new(explain(model, path), folder, f"{stem}-cam", ".png")
                fields["explanation"], text = str(saved), f"{text} -> {saved}"
            if arguments.draw:
                picture = draw_boxes(decode(path), answer.detections, model.labels)
                saved = save_new(picture, Path(arguments.draw), f"{stem}-boxes", ".jpg")
                fields["drawing"], text = str(saved), f"{text} -> {saved}"
            if add_rows:
                add_rows(path, answer.rows, "")
            if arguments.json:
                print_json(fields)
            elif not add_rows:
                print(printable(text))
    if tabled:
        logger.info("Wrote the answers for %d photos to %s", len(paths), printable(out))
    if failures:
        raise UsageError(f"{failures} of {len(paths)} files could not be read.")


def _photos_in(given: str) -> list[str]:
    from keras_googlenet.data.folders import find_photos

    found = [str(path) for path in find_photos(Path(given))] if Path(given).is_dir() else [given]
    if not found:
        raise UsageError(f"Found no photos in {given}.")
    return found
