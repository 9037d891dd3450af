"""Adds TFLite metadata, which is how MediaPipe and Android Studio learn a model's labels.

The format is a ModelMetadata flatbuffer in a named buffer, and an uncompressed zip archive after
the model. Tables are written by field number, from MediaPipe's `metadata_schema.fbs`.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_googlenet.conversion.tflite import serialize
from keras_googlenet.core.labels import LABELS_FILE, format_labels

FEATURE_PROPERTIES, IMAGE_PROPERTIES = 1, 2
RGB = 1
NORMALIZATION_OPTIONS = 1
TENSOR_AXIS_LABELS = 2


def add_metadata(content: bytes, labels: Sequence[str], name: str, version: str) -> bytes:
    """Returns the model with its name, version, input description and labels inside."""
    image = {
        0: "image",
        1: "RGB pixels, 0-255. Resize the photo's short side to this side x 256/224, then cut "
        "out the centre.",
        3: {0: IMAGE_PROPERTIES, 1: {0: RGB}},
        4: [{0: NORMALIZATION_OPTIONS, 1: {0: np.zeros(1, np.float32), 1: np.ones(1, np.float32)}}],
    }
    probabilities = {
        0: "probabilities",
        1: "One probability for each label.",
        3: {0: FEATURE_PROPERTIES, 1: {}},
        6: [{0: LABELS_FILE, 1: "One class a line, in output order.", 2: TENSOR_AXIS_LABELS}],
    }
    description = f"Classifies a photo as one of {len(labels)} classes."
    root = {0: name, 1: description, 2: version, 3: [{2: [image], 3: [probabilities]}], 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, root), file_identifier=b"M001")

    model = schema.ModelT.InitFromPackedBuf(content)
    model.metadata = [
        *(model.metadata or []),
        schema.MetadataT("TFLITE_METADATA", len(model.buffers)),
    ]
    model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    file = io.BytesIO(serialize(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), format_labels(labels))
    return file.getvalue()


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    """Writes a string, an array, a list of tables or a table, whose integers are all one byte."""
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
    children = {
        field: _write(builder, item) for field, item in value.items() if not isinstance(item, int)
    }
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            builder.PrependUint8Slot(field, item, 0)
    return int(builder.EndObject())
