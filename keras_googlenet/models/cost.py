"""Counts a model's weights and multiply-adds (MACs)."""

import math

import keras
from keras import layers

from keras_googlenet.core.cost import Cost, LayerCost
from keras_googlenet.core.errors import UsageError
from keras_googlenet.models.auxiliary import main_output


def count_cost(model: keras.Model) -> Cost:
    """Counts the layers that feed a model's main output, so not its auxiliary heads.

    Example:
        >>> from keras_googlenet import GoogLeNet
        >>> count_cost(GoogLeNet(weights=None)).macs
        1498677248
    """
    # A nested model's layers may have open sizes, so shapes are traced through this call.
    rows: list[LayerCost] = []

    def record(layer: keras.Operation, *args: object, **kwargs: object) -> object:
        if isinstance(layer, keras.Model) and getattr(layer, "inputs", None):
            inner = keras.Function(layer.inputs, layer.outputs)
            outputs = trace(inner, keras.tree.flatten(args))
            return (
                outputs[0]
                if len(outputs) == 1
                else keras.tree.pack_sequence_as(layer.output, outputs)
            )
        output = layer.compute_output_spec(*args, **kwargs)
        shape = tuple(keras.tree.flatten(output)[0].shape[1:])
        weights = sum(math.prod(kernel.shape) for kernel in _kernels(layer))
        rows.append(LayerCost(layer.name, shape, weights, weights * math.prod(shape[:-1])))
        return output

    def trace(function: keras.Function, inputs: list[keras.KerasTensor]) -> list[keras.KerasTensor]:
        return function._run_through_graph(inputs, lambda op: op, call_fn=record)

    inputs = getattr(model, "inputs", None) or []
    if not inputs or any(None in tensor.shape[1:] for tensor in inputs):
        raise UsageError(
            "A model's cost needs an input of a fixed size. Its inputs are "
            f"{[tuple(tensor.shape[1:]) for tensor in inputs]}."
        )
    trace(keras.Function(inputs, [main_output(model)]), inputs)
    return Cost(tuple(rows))


def _kernels(layer: keras.Operation) -> list[keras.Variable]:
    if isinstance(layer, layers.SeparableConv2D):
        return [layer.depthwise_kernel, layer.pointwise_kernel]
    return (
        [layer.kernel]
        if isinstance(layer, (layers.Conv2D, layers.DepthwiseConv2D, layers.Dense))
        else []
    )
