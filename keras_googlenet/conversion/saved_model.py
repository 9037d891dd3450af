"""Writes a SavedModel that a stock TF Serving can load, and reads one back."""

import io
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2

from keras_googlenet.conversion import graph_boxes, signatures
from keras_googlenet.conversion.freezing import freeze
from keras_googlenet.conversion.graph_decoding import load_pixels
from keras_googlenet.core.archives import spec_files
from keras_googlenet.core.spec import ModelSpec
from keras_googlenet.inference.boxes import LABEL_COLUMN

EXTRA_FOLDER, GRAPH_FILE = "assets.extra", "saved_model.pb"
WEIGHT = "frozen_weight_"


def write_saved_model(model: keras.Model, spec: ModelSpec, folder: Path) -> None:
    """Writes a float model with signatures for encoded files, uint8 pixels and tf.Examples."""
    size, labels = spec.size, spec.labels
    images = tf.TensorSpec((*size, 3), tf.float32)
    batch = tf.TensorSpec((None, *size, 3), tf.float32)
    # Saving copies a graph's constants forty times, so they go in afterwards.
    constants: dict[str, np.ndarray] = {}

    def stand_in(value: np.ndarray) -> tf.Tensor:
        tensor = tf.fill(value.shape, np.zeros((), value.dtype), f"{WEIGHT}{len(constants)}")
        constants[tensor.op.name] = value
        return tensor

    network = freeze(model, batch, constant=stand_in)

    def answers(pixels: tf.Tensor) -> tf.Tensor:
        (outputs,) = network(pixels)
        return graph_boxes.decode(outputs, spec) if spec.has_boxes else outputs

    def worded(rows: tf.Tensor, sides: tf.Tensor) -> dict[str, tf.Tensor]:
        if spec.has_boxes:
            return graph_boxes.final_boxes(rows, sides, spec)
        scores, indices = tf.math.top_k(rows, min(signatures.TOP, len(labels)))
        return {
            "probabilities": rows,
            "labels": tf.gather(list(labels), indices),
            "scores": scores,
            "sure": tf.reduce_any(rows >= spec.sure_from, 1),
        }

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string)], autograph=False)
    def decode(files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.map_fn(
            lambda file: load_pixels(file, spec),
            files,
            fn_output_signature=(images, tf.TensorSpec([2])),
            parallel_iterations=4,
        )

    def from_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels, sides = decode(image_bytes)
        return worded(answers(pixels), sides)

    def from_pixels(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        # A session checks no shape, and global pooling would answer for pixels of any size.
        rows = answers(tf.cast(tf.ensure_shape(pixels, batch.shape), tf.float32))
        extra = {signatures.CANDIDATES: rows} if spec.has_boxes else {}
        return worded(rows, tf.constant([size[::-1]], tf.float32)) | extra

    def candidates(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = answers(decode(image_bytes)[0])
        names = tf.gather(list(labels), tf.cast(rows[..., LABEL_COLUMN], tf.int32))
        return {signatures.CANDIDATES: rows, "labels": names}

    def from_examples(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = tf.io.parse_example(
            inputs, {signatures.EXAMPLE_FEATURE: tf.io.FixedLenFeature((), tf.string)}
        )
        result = from_bytes(parsed[signatures.EXAMPLE_FEATURE])
        return {"classes": result["labels"], "scores": result["scores"]}

    def class_names(indices: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"labels": tf.gather(list(labels), indices)}

    def describe(indices: tf.Tensor) -> dict[str, tf.Tensor]:
        return {signatures.SPEC: tf.fill(tf.shape(indices), spec.to_json())}

    own = signatures.CANDIDATES if spec.has_boxes else signatures.CLASSIFY
    archive = keras.export.ExportArchive()
    for name, function, shape, dtype in (
        (signatures.BYTES, from_bytes, (), tf.string),
        (signatures.PIXELS, from_pixels, (*size, 3), tf.uint8),
        (own, candidates if spec.has_boxes else from_examples, (), tf.string),
        (signatures.CLASS_NAMES, class_names, (), tf.int32),
        (signatures.SPEC, describe, (), tf.int32),
    ):
        takes = tf.TensorSpec((None, *shape), dtype, signatures.INPUTS[name])
        archive.add_endpoint(name, function, [takes])
    archive.write_out(str(folder), verbose=False)
    _complete(folder / GRAPH_FILE, constants)
    _write_warm_up(folder, size)
    for name, content in spec_files(spec.replace(seen=None)).items():
        (folder / EXTRA_FOLDER / name).write_bytes(content)


def _complete(path: Path, constants: dict[str, np.ndarray]) -> None:
    """Puts in the weights, and the method's name by which TF Serving knows a `:classify`."""
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    (meta,) = saved.meta_graphs
    for function in meta.graph_def.library.function:
        for node in (node for node in function.node_def if node.name in constants):
            value = tf.make_tensor_proto(constants[node.name])
            node.op = "Const"
            node.ClearField("input")
            node.ClearField("attr")
            node.attr["dtype"].type = value.dtype
            node.attr["value"].tensor.CopyFrom(value)
    if signatures.CLASSIFY in meta.signature_def:
        meta.signature_def[signatures.CLASSIFY].method_name = tf.saved_model.CLASSIFY_METHOD_NAME
    path.write_bytes(saved.SerializeToString(deterministic=True))


def _write_warm_up(folder: Path, size: tuple[int, int]) -> None:
    """Has the server classify a file and some pixels before it takes traffic."""
    from tensorflow_serving.apis import prediction_log_pb2

    pixels = np.full((*size, 3), 128, np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    requests: list[tuple[str, Any]] = [
        (signatures.BYTES, [file.getvalue()]),
        (signatures.PIXELS, pixels[None]),
    ]
    (folder / EXTRA_FOLDER).mkdir()
    with tf.io.TFRecordWriter(str(folder / EXTRA_FOLDER / "tf_serving_warmup_requests")) as writer:
        for signature, value in requests:
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            name = signatures.INPUTS[signature]
            log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())


def graph_ops(saved: Any) -> set[str]:
    """Returns a SavedModel proto's ops. Its own `stripped_op_list` misses those in loop bodies."""
    graphs = [meta.graph_def for meta in saved.meta_graphs]
    bodies = [function.node_def for graph in graphs for function in graph.library.function]
    return {node.op for nodes in (*bodies, *(graph.node for graph in graphs)) for node in nodes}
