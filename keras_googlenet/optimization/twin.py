"""The child process that trains a Keras 2 twin of a graph with tensorflow-model-optimization.

That library rejects Keras 3 models, and importing it changes `tf.keras` for a whole program, so
only `toolkit.py` runs this, as `python twin.py FOLDER`.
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

BATCH = 16

Weights = dict[str, list[np.ndarray]]
quantization = tfmot.quantization.keras


class Int8(quantization.QuantizeConfig):  # type: ignore[name-defined]
    """Rounds as LiteRT will, over the calibrated range. tfmot's own ranges start at +-6."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def get_weights_and_quantizers(self, layer: Any) -> list[Any]:
        return [(layer.kernel, ChannelQuantizer())]

    def set_quantize_weights(self, layer: Any, quantize_weights: list[Any]) -> None:
        (layer.kernel,) = quantize_weights

    def get_activations_and_quantizers(self, layer: Any) -> list[Any]:
        return []

    def set_quantize_activations(self, layer: Any, quantize_activations: list[Any]) -> None:
        """Does nothing: the output is rounded after the activation."""

    def get_output_quantizers(self, layer: Any) -> list[Any]:
        return [quantization.quantizers.FixedQuantizer(8, self.low, self.high, narrow_range=False)]

    def get_config(self) -> dict[str, float]:
        return {"low": self.low, "high": self.high}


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


def train(
    job: dict[str, Any],
    weights: Weights,
    folder: Path,
    wrap: Callable[[Any], Any],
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
        tensors[node["name"]] = output = wrap(layer)(sources if len(sources) > 1 else sources[0])
    model = tf_keras.Model(tensors[job["input"]], output)

    loss = tf_keras.losses.CategoricalCrossentropy(from_logits=True)
    pixels, targets = np.load(folder / "pixels.npy"), np.load(folder / "targets.npy")
    chosen = np.resize(np.arange(len(pixels)), (job["steps"], BATCH))
    rate = tf_keras.optimizers.schedules.CosineDecay(job["rate"], job["steps"])
    model.compile(tf_keras.optimizers.legacy.Adam(rate), loss)
    batches = (
        (pixels[rows].astype(np.float32), targets[rows])
        for rows in np.concatenate([chosen[:1], chosen])
    )
    model.fit(
        batches,
        steps_per_epoch=job["steps"],
        verbose=0,
        callbacks=[tfmot.sparsity.keras.UpdatePruningStep()],
    )
    stripped = strip(model)
    if stripped is None:
        return {name: [variable.numpy() for variable in layers[name][1]] for name in weights}
    return {name: stripped.get_layer(name).get_weights() for name in weights}


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    tf_keras.utils.set_random_seed(job["seed"])
    with np.load(folder / "weights.npz") as stored:
        weights = {
            n["name"]: [stored[f"{n['name']}.{i}"] for i in range(n["weights"])]
            for n in job["nodes"]
            if n["weights"]
        }

    def on_large(wrap: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda layer: wrap(layer) if layer.name in job["large"] else layer

    if ranges := job["ranges"]:

        def quantize(layer: Any) -> Any:
            return (
                quantization.QuantizeWrapperV2(layer, Int8(*ranges[layer.name]))
                if layer.name in ranges
                else layer
            )

        weights = train(job, weights, folder, quantize, lambda model: None)
    if job["sparsity"]:
        sparsity = tfmot.sparsity.keras
        end = max(1, job["steps"] // 2)
        schedule = sparsity.PolynomialDecay(0.0, job["sparsity"], 0, end, frequency=1)
        prune = on_large(lambda layer: sparsity.prune_low_magnitude(layer, schedule))
        weights = train(job, weights, folder, prune, sparsity.strip_pruning)
    if job["clusters"]:
        clustering = tfmot.clustering.keras
        start = clustering.CentroidInitialization.LINEAR
        keep_zeros = bool(job["sparsity"])
        cluster = on_large(
            lambda layer: clustering.cluster_weights(
                layer, job["clusters"], start, preserve_sparsity=keep_zeros
            )
        )
        weights = train(job, weights, folder, cluster, clustering.strip_clustering)
    np.savez(
        folder / "result.npz",
        **{f"{name}.{i}": w for name, found in weights.items() for i, w in enumerate(found)},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
