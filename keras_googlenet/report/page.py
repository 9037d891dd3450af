"""Renders the report as one self-contained page."""

import base64
import collections
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.labels import Labels
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.data.inspection import Inspection
from keras_googlenet.data.photos import Photo
from keras_googlenet.images import decoding, framing
from keras_googlenet.inference.boxes import Detection
from keras_googlenet.inference.drawing import draw_boxes
from keras_googlenet.report import plots
from keras_googlenet.report.advice import advise
from keras_googlenet.report.records import Report, curl_line
from keras_googlenet.tasks.evaluation import Mistake

LISTED_FINDINGS = 200
MATRIX_CLASSES = 12
THUMBNAIL_SIDE = 160


def render_page(report: Report, data: Inspection | None = None) -> str:
    """Returns the page. It takes thumbnails from `data`, if they were asked for."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda value: "-" if value is None else f"{value:.1%}"
    accuracy, pictures = report.accuracy, []
    if data and accuracy and accuracy.exported and report.settings.thumbnails:
        named = {data.relative(photo.name): photo for photo in accuracy.exported.photos}
        pictures = [_thumbnail(named[m.image], m, report.labels) for m in accuracy.mistakes]
    return environment.get_template("report.html.jinja").render(
        report=report,
        advice=[*advise(report)],
        boxes=ModelSpec((), task=report.task).has_boxes,
        candidates_plot=plots.plot_candidates(report),
        training_plot=plots.plot_training(report),
        matrix=_matrix(accuracy.confusion if accuracy else []),
        pictures=pictures,
        framing=framing.INSTRUCTIONS[report.framing],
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


def _thumbnail(photo: Photo, mistake: Mistake, labels: Labels) -> str:
    image, file = decoding.decode(photo.source, THUMBNAIL_SIDE), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE * 3 // 2,) * 2)
    if mistake.box:
        left, top, right, bottom = np.multiply(mistake.box, image.size * 2)
        label = labels[mistake.predicted or mistake.truth or 0]
        image = draw_boxes(image, [Detection(label, 1, (left, top, right, bottom))], labels)
    # The pixels alone, since a photo's comments may say where it was taken.
    Image.frombytes("RGB", image.size, image.tobytes()).save(file, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
