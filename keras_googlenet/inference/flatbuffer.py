"""Reads facts from a `.tflite` file itself, so that checks see what ships."""

import collections
import dataclasses
import math

from ai_edge_litert import schema_py_generated as schema

from keras_googlenet.core.cost import Cost, LayerCost
from keras_googlenet.core.spec import TAIL

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


@dataclasses.dataclass(frozen=True)
class Contents:
    """A file's operators and cost.

    Attributes:
        ops: How often each operator appears. Custom and Flex operators go by `CUSTOM`.
        float_layers: The convolutions and dense layers before the logits that compute in float.
    """

    ops: dict[str, int]
    cost: Cost
    float_layers: int


def read_contents(content: bytes) -> Contents:
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    ops: collections.Counter[str] = collections.Counter()
    rows, float_layers = [], 0
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(op.OpcodeIndex())
        kind = OP_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())]
        ops[kind] += 1
        output = graph.Tensors(op.Outputs(0))
        shape, weights = tuple(map(output.Shape, range(1, output.ShapeLength()))), 0
        if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            weights = math.prod(graph.Tensors(op.Inputs(1)).ShapeAsNumpy().tolist())
            in_tail = (output.Name() or b"").startswith(TAIL.encode())
            float_layers += output.Type() == schema.TensorType.FLOAT32 and not in_tail
        if kind != "DEQUANTIZE":
            rows.append(
                LayerCost(
                    _layer_name(output.Name() or b"") or kind.lower(),
                    shape,
                    weights,
                    weights * math.prod(shape[:-1]),
                )
            )
    return Contents(dict(ops), Cost(tuple(rows)), float_layers)


def _layer_name(tensor: bytes) -> str:
    """Finds the Keras layer in a tensor's name, such as `model_1/conv1_1/Relu;model_1/...`."""
    scopes = tensor.decode(errors="replace").partition(";")[0].split("/")
    return scopes[-2].removesuffix("_1") if len(scopes) > 2 else ""
