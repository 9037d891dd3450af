"""Reads and writes the JSON bodies of TF Serving's REST API."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from keras_googlenet.conversion import signatures
from keras_googlenet.serving.endpoint import Json, Outputs, ServerError, Values

MAX_IMAGES = 256


class Request(NamedTuple):
    signature: str
    values: Values
    by_row: bool


def parse_predict(body: bytes) -> Request:
    """Reads the row form, `instances`, the column form, `inputs`, or a photo's own bytes."""
    if body.startswith((signatures.JPEG, signatures.PNG)):
        return Request(signatures.BYTES, [body], by_row=True)
    content = _parse(body)
    signature = content.get("signature_name", "") or signatures.BYTES
    if signature == signatures.CLASSIFY or signature not in [*signatures.INPUTS]:
        raise _bad(f'Serving signature name: "{signature!s:.80}" not found in signature def')
    if ("instances" in content) == ("inputs" in content):
        raise _bad("Give either 'instances' or 'inputs'.")
    name, by_row = signatures.INPUTS[signature], "instances" in content
    if by_row:
        values = [_unnamed(row, name) for row in _batch(content["instances"])]
    else:
        values = _batch(_unnamed(content["inputs"], name))
    if signature in (signatures.CLASS_NAMES, signatures.SPEC):
        return Request(signature, _integers(values, np.int32), by_row)
    _require_few(values)
    if signature == signatures.PIXELS:
        return Request(signature, _integers(values, np.uint8), by_row)
    return Request(signature, [_bytes(value) for value in values], by_row)


def parse_classify(body: bytes) -> list[bytes]:
    """Returns each example's encoded image."""
    content = _parse(body)
    if content.get("signature_name") != signatures.CLASSIFY:
        raise _bad(f'A classify request needs "signature_name": "{signatures.CLASSIFY}".')
    examples = _batch(content.get("examples"))
    _require_few(examples)
    if not all(isinstance(row, dict) and signatures.EXAMPLE_FEATURE in row for row in examples):
        raise _bad(f"Feature: {signatures.EXAMPLE_FEATURE} is required but could not be found.")
    features = (example[signatures.EXAMPLE_FEATURE] for example in examples)
    return [_bytes(f[0] if isinstance(f, list) and len(f) == 1 else f) for f in features]


def predict_reply(outputs: Outputs, by_row: bool) -> Json:
    columns = {name: values.tolist() for name, values in outputs.items()}
    key = "predictions" if by_row else "outputs"
    if len(columns) == 1:  # A lone output loses its name.
        return {key: next(iter(columns.values()))}
    rows = zip(*columns.values(), strict=True)
    return {key: [dict(zip(columns, row, strict=True)) for row in rows] if by_row else columns}


def classify_reply(outputs: Outputs) -> Json:
    if "boxes" in outputs:
        raise _bad("A detector has no classify signature. Use :predict.")
    rows = zip(outputs["labels"].tolist(), outputs["scores"].tolist(), strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}


def _bad(message: str) -> ServerError:
    return ServerError(400, message)


def _parse(body: bytes) -> Json:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        cause = "it is not text" if isinstance(error, UnicodeError) else error
        hint = "Send JSON, or to :predict a JPEG or a PNG file."
        raise _bad(f"JSON Parse error: {cause}. {hint}") from error
    if not isinstance(content, dict):
        raise _bad("The body must be a JSON object.")
    return content


def _batch(values: Any) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise _bad("Expected a list of one or more inputs.")
    return values


def _require_few(images: list[Any]) -> None:
    if len(images) > MAX_IMAGES:
        raise _bad(f"A request may hold {MAX_IMAGES} images, not {len(images)}.")


def _unnamed(value: Any, name: str) -> Any:
    if not isinstance(value, dict) or value.keys() == {"b64"}:
        return value
    if value.keys() != {name}:
        raise _bad(f"This signature has one input, named {name}.")
    return value[name]


def _bytes(value: Any) -> bytes:
    try:
        # Like TF Serving, allow the line breaks that `base64` writes, and no other strays.
        return base64.b64decode("".join(value["b64"].split()), validate=True)
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        raise _bad('Expected an image as {"b64": "<its file in base64>"}.') from error


def _integers(values: list[Any], dtype: type[np.integer]) -> np.ndarray:
    try:
        # As objects first: NumPy would round floats, and widen every cell to the longest string.
        cells = np.array(values, object)
        if set(map(type, cells.ravel())) == {int}:
            return cells.astype(dtype)
    except ValueError, OverflowError:
        pass
    raise _bad(f"Expected evenly nested lists of integers that fit {dtype.__name__}.")
