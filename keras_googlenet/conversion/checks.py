"""Checks a written `.tflite` for what the converter lets through without a word."""

import dataclasses

from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.lite import open_interpreter

# What both XNNPACK and the GPU delegate run, from their sources.
DELEGATED_OPS = frozenset(
    """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE DIV FULLY_CONNECTED
    HARD_SWISH LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN MUL PAD QUANTIZE RELU RELU6 RESHAPE
    RESIZE_BILINEAR SLICE SOFTMAX SPLIT SQRT SQUARE SUB TANH""".split()  # noqa: SIM905
)
# The conversion from uint8, at the start of a float graph.
END_OPS = frozenset({"CAST"})


@dataclasses.dataclass(frozen=True)
class Check:
    """One verified fact about an export.

    Attributes:
        detail: The measured figure.
        remedy: The way out, if it failed.
        required: Whether a failure stops the export. Otherwise it is reported as a warning.
    """

    name: str
    passed: bool
    detail: str
    remedy: str = ""
    required: bool = True


def count_partitions(content: bytes) -> int:
    """Counts the pieces that XNNPACK cuts the graph into. Each cut is an op that it cannot run."""
    return sum(op["op_name"] == "DELEGATE" for op in open_interpreter(content)._get_ops_details())


def check_file(
    content: bytes, quantization: str, max_macs: float, speed_required: bool, budget_required: bool
) -> list[Check]:
    """Checks the operators, the delegate and the cost.

    Args:
        content: The file.
        quantization: What it is meant to be.
        max_macs: The budget.
        speed_required: False if the user's own layers, or a lack of photos, rule out the fast path.
        budget_required: False if there were no photos to compress with, and no budget was given.
    """
    contents = read_contents(content)
    slow = sorted(set(contents.ops) - DELEGATED_OPS - END_OPS)
    remedy = (
        "Export with --data to remove LRN; replace any other layer that needs such an operator."
    )
    checks = [
        Check(
            "Builtin operators only",
            "CUSTOM" not in contents.ops,
            f"{contents.ops.get('CUSTOM', 0)} custom or Flex operators",
            "Replace the layers that need them.",
        ),
        Check(
            "Operators that phones accelerate",
            not slow,
            f"not accelerated: {', '.join(slow) or 'none'}",
            remedy,
            speed_required,
        ),
        Check(
            "MACs within the budget",
            contents.cost.macs <= max_macs,
            f"{contents.cost.macs:,} of {max_macs:,.0f}",
            "Export with --data so that it can be compressed, or raise --max-macs.",
            budget_required,
        ),
    ]
    if quantization == "int8":
        partitions = count_partitions(content)
        checks.append(
            Check(
                "One XNNPACK partition",
                partitions == 1,
                f"{partitions} found",
                remedy,
                speed_required,
            )
        )
        (image,) = open_interpreter(content).get_input_details()
        scale, zero = image["quantization"]
        passed = not contents.float_layers and (scale, zero) == (1, 0)
        detail = f"{contents.float_layers} float layers; input scale {scale:g}, zero point {zero}"
        checks.append(
            Check("Integer layers on raw pixels", passed, detail, "Use --quantization float16.")
        )
    return checks
