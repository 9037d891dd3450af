"""The child process that trains a Keras 2 twin of a graph with tensorflow-model-optimization.

That library rejects Keras 3 models, and importing it changes `tf.keras` for a whole program, so
only `tfmot_jobs.py` runs this, on a folder that holds the job.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras

from keras_googlenet.compression.recovery.imitation import imitate
from keras_googlenet.tasks import CLASSIFIERS

BATCH = 16
# Softens confident answers, which would otherwise teach little.
TEMPERATURE = 3.0

Weights = dict[str, list[np.ndarray]]
Job = dict[str, Any]
quantization = tfmot.quantization.keras
sparsity = tfmot.sparsity.keras
clustering = tfmot.clustering.keras


class Int8(quantization.QuantizeConfig):  # type: ignore[name-defined]
    """Rounds a layer's output over a calibrated range or, without one, its kernel.

    tfmot's own ranges start at +-6.
    """

    def __init__(self, span: tuple[float, float] | None) -> None:
        self.span = span

    def get_weights_and_quantizers(self, layer: Any) -> list[Any]:
        return [] if self.span else [(layer.kernel, ChannelQuantizer())]

    def set_quantize_weights(self, layer: Any, quantize_weights: list[Any]) -> None:
        if quantize_weights:
            (layer.kernel,) = quantize_weights

    def get_activations_and_quantizers(self, layer: Any) -> list[Any]:
        return []

    def set_quantize_activations(self, layer: Any, quantize_activations: list[Any]) -> None:
        """Does nothing: the output is rounded after the activation."""

    def get_output_quantizers(self, layer: Any) -> list[Any]:
        fixed = quantization.quantizers.FixedQuantizer
        return [fixed(8, *self.span, narrow_range=False)] if self.span else []

    def get_config(self) -> dict[str, Any]:
        return {"span": self.span}


class ChannelQuantizer(quantization.quantizers.Quantizer):  # type: ignore[name-defined]
    """Gives each output channel's weights their own symmetric range."""

    def build(self, tensor_shape: Any, name: str, layer: Any) -> dict[str, Any]:
        return {}

    def __call__(self, inputs: tf.Tensor, training: bool, weights: Any, **kwargs: Any) -> tf.Tensor:
        peak = (
            tf.stop_gradient(tf.reduce_max(tf.abs(inputs), list(range(len(inputs.shape) - 1))))
            + 1e-12
        )
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(
            inputs, -peak, peak, narrow_range=True
        )

    def get_config(self) -> dict[str, Any]:
        return {}


def quantize(layer: Any, job: Job) -> Any:
    if layer.name in job["ranges"]:
        return quantization.QuantizeWrapperV2(layer, Int8(None))
    if (name := layer.name.removesuffix("_after")) in job["ranges"]:
        return quantization.QuantizeWrapperV2(layer, Int8(job["ranges"][name]))
    return layer


def prune(layer: Any, job: Job) -> Any:
    if layer.name not in job["large"]:
        return layer
    return sparsity.prune_low_magnitude(
        layer, sparsity.ConstantSparsity(job["sparsity"], 0, frequency=1)
    )


def cluster(layer: Any, job: Job) -> Any:
    """Wraps a clustered layer, and starts the centroids at the values that it has."""
    if layer.name not in job["large"]:
        return layer
    values = np.unique(np.rint(layer.kernel.numpy() * job["int8_peak"])) / job["int8_peak"]
    start = clustering.CentroidInitialization.LINEAR
    wrapper = clustering.cluster_weights(
        layer, job["clusters"], start, preserve_sparsity=bool(job["sparsity"])
    )
    wrapper.build((None,) * (len(layer.kernel.shape) - 1) + (layer.kernel.shape[-2],))
    centroids = wrapper.cluster_centroids["kernel"]
    values = np.resize(values, centroids.shape)
    # The wrapper has already noted which centroid it holds at zero.
    centroids.assign(np.roll(values, np.abs(centroids).argmin() - np.abs(values).argmin()))
    return wrapper


def train(
    job: Job,
    weights: Weights,
    folder: Path,
    wrap: Callable[[Any, Job], Any],
    strip: Callable[[Any], Any],
) -> Weights:
    """Builds the twin with some layers wrapped, distils it, and returns its plain weights."""
    tensors = {job["input"]: tf_keras.Input((*job["size"], 3))}
    layers = {}
    for node in job["nodes"]:
        layer = getattr(tf_keras.layers, node["kind"])(name=node["name"], **node["config"])
        sources = [tensors[name] for name in node["inputs"]]
        if node["name"] in weights:
            layer.build(sources[0].shape)
            layer.set_weights(weights[node["name"]])
        layers[node["name"]] = layer, list(layer.weights)
        tensors[node["name"]] = output = wrap(layer, job)(
            sources if len(sources) > 1 else sources[0]
        )
    model = tf_keras.Model(tensors[job["input"]], output)

    pixels, targets = np.load(folder / "pixels.npy"), np.load(folder / "logits.npy")
    chosen = np.resize(np.arange(len(pixels)), (job["steps"], BATCH))
    rate = tf_keras.optimizers.schedules.CosineDecay(job["rate"], job["steps"])
    task, optimizer = CLASSIFIERS[job["task"]], tf_keras.optimizers.legacy.Adam(rate)
    batches = (
        (pixels[rows].astype(np.float32), task.activate(targets[rows] / TEMPERATURE))
        for rows in np.concatenate([chosen[:1], chosen])
    )

    def loss(wanted: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return task.imitation_loss(wanted, logits / TEMPERATURE)

    imitate(model, batches, job["steps"], optimizer, loss, [sparsity.UpdatePruningStep()])
    stripped = strip(model)
    if stripped is None:
        return {name: [variable.numpy() for variable in layers[name][1]] for name in weights}
    return {name: stripped.get_layer(name).get_weights() for name in weights}


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_bytes())
    tf_keras.utils.set_random_seed(job["seed"])
    with np.load(folder / "weights.npz") as stored:
        weights = {
            n["name"]: [stored[f"{n['name']}.{i}"] for i in range(n["weights"])]
            for n in job["nodes"]
            if n["weights"]
        }

    if "ranges" in job:
        weights = train(job, weights, folder, quantize, lambda model: None)
    elif job["clusters"]:
        weights = train(job, weights, folder, cluster, clustering.strip_clustering)
    else:
        weights = train(job, weights, folder, prune, sparsity.strip_pruning)
    arrays: dict[str, Any] = {
        f"{name}.{i}": w for name, found in weights.items() for i, w in enumerate(found)
    }
    np.savez(folder / "result.npz", **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
