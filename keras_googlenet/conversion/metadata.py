"""Adds TFLite metadata, which is how MediaPipe and Android Studio learn a model's labels.

The format is a ModelMetadata flatbuffer in a named buffer, and an uncompressed zip archive after
the model. Tables are written by field number, from MediaPipe's `metadata_schema.fbs`.
"""

import io
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_googlenet.conversion import box_metadata
from keras_googlenet.conversion.editing import serialize
from keras_googlenet.core.archives import append_spec
from keras_googlenet.core.labels import LABELS_FILE
from keras_googlenet.core.spec import PROBABILITIES, SPEC_FILE, ModelSpec
from keras_googlenet.images.framing import INSTRUCTIONS
from keras_googlenet.inference.boxes import SCORE
from keras_googlenet.tasks import CLASSIFIERS

FEATURE_PROPERTIES, IMAGE_PROPERTIES = 1, 2
RGB = 1
NORMALIZATION_OPTIONS = 1
DESCRIPTIONS, TENSOR_AXIS_LABELS = 1, 2
METADATA = b"TFLITE_METADATA"


def add_metadata(
    content: bytes, spec: ModelSpec, name: str = "googlenet", version: str = "1"
) -> bytes:
    """Returns the model with its name, version and spec inside, in place of any that it had."""
    image = {
        0: "image",
        1: f"RGB pixels, 0-255. {INSTRUCTIONS[spec.framing]}",
        3: {0: IMAGE_PROPERTIES, 1: {0: RGB}},
        4: [{0: NORMALIZATION_OPTIONS, 1: {0: np.zeros(1, np.float32), 1: np.ones(1, np.float32)}}],
    }
    least, most = min(spec.sure_from), max(spec.sure_from)
    threshold = f"{least:.3g}" if least == most else f"its threshold in {SPEC_FILE}"
    feature = {
        3: {0: FEATURE_PROPERTIES, 1: {}},
        6: [{0: LABELS_FILE, 1: "One class a line, in output order.", 2: TENSOR_AXIS_LABELS}],
    }
    if spec.has_boxes:
        meaning = f"Each anchor's logit for each label. Show boxes that score from {threshold}."
        options = _finished(box_metadata.decoding_options(spec), box_metadata.IDENTIFIER)
        ends = {
            3: [box_metadata.location_tensor(), feature | {0: SCORE, 1: meaning}],
            9: [{0: box_metadata.NAME, 1: options}],
        }
    else:
        meaning = CLASSIFIERS[spec.task].description
        meaning += f" The model is not sure of a label under {threshold}."
        ends = {3: [feature | {0: PROBABILITIES, 1: meaning}]}
    root = {
        0: name,
        1: f"A {spec.task} model of photos, with {len(spec.labels)} labels.",
        2: version,
        3: [{2: [image]} | ends],
        6: [{0: SPEC_FILE, 1: "The task, the framing and the thresholds.", 2: DESCRIPTIONS}],
        7: "1.5.0" if spec.has_boxes else "1.0.0",
    }
    model = schema.ModelT.InitFromPackedBuf(content)
    others = [entry for entry in model.metadata or () if entry.name != METADATA]
    model.metadata = [*others, schema.MetadataT(METADATA, len(model.buffers))]
    model.buffers.append(schema.BufferT(_finished(root, b"M001")))
    file = io.BytesIO(serialize(model))
    append_spec(file, spec.replace(seen=None))  # An app needs no trace of the training photos.
    return file.getvalue()


def _finished(table: dict[int, Any], identifier: bytes) -> np.ndarray:
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, table), file_identifier=identifier)
    return np.frombuffer(builder.Output(), np.uint8)


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    """Writes a string, an array, a list of tables or a table. A plain `int` is one byte."""
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        return int(builder.CreateNumpyVector(value))
    if isinstance(value, list):
        items = [_write(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())
    slots = {
        int: builder.PrependUint8Slot,
        np.int32: builder.PrependInt32Slot,
        np.float32: builder.PrependFloat32Slot,
    }
    children = {
        field: _write(builder, item) for field, item in value.items() if type(item) not in slots
    }
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            slots[type(item)](field, item, None)
    return int(builder.EndObject())
