"""Renders the report as one self-contained page."""

import base64
import collections
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.data.photos import Photo
from keras_googlenet.images import framing
from keras_googlenet.report import plots
from keras_googlenet.report.records import Report, curl_line

LISTED_FINDINGS = 200
MATRIX_CLASSES = 12
THUMBNAIL = (160, 160)


def render_page(report: Report, photos: Iterable[Photo] = ()) -> str:
    """Returns the page. It shows those of `photos` that are among the report's mistakes."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda value: "-" if value is None else f"{value:.1%}"
    accuracy = report.accuracy or {}
    wrong = {mistake["image"] for mistake in accuracy.get("mistakes", ())}
    copied = report.settings.get("thumbnails", False)
    return environment.get_template("report.html.jinja").render(
        report=report,
        candidates_plot=plots.plot_candidates(report),
        training_plot=plots.plot_training(report),
        matrix=_matrix(accuracy.get("confusion", [])),
        pictures={p.name: _picture(p, copied) for p in photos if p.name in wrong},
        curl=curl_line(f"http://127.0.0.1:8501/v1/models/{MODEL_NAME}"),
        listed=LISTED_FINDINGS,
    )


def _matrix(confusion: list[list[int]]) -> dict[str, Any]:
    """Keeps the classes of the commonest mistakes, since a larger table cannot be read."""
    counts = collections.Counter({(truth, guess): count for truth, guess, count in confusion})
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair]))
    ranked = list(dict.fromkeys(index for pair in pairs for index in pair))
    totals: collections.Counter[int] = collections.Counter()
    for (truth, _), count in counts.items():
        totals[truth] += count
    shown = sorted(ranked[:MATRIX_CLASSES])
    return {"shown": shown, "partial": len(ranked) > len(shown), "counts": counts, "totals": totals}


def _picture(photo: Photo, copied: bool) -> str | None:
    if not copied:
        return None if photo.blob else Path(photo.name).absolute().as_uri()
    file = io.BytesIO()
    Image.fromarray(framing.load_pixels(photo.source, THUMBNAIL)).save(file, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
