"""Chooses the precision that this machine trains fastest in."""

import functools
import platform
from pathlib import Path

import tensorflow as tf


@functools.cache
def compute_policy() -> str:
    """Returns `mixed_bfloat16` where the hardware has it. Emulated, it is slower than float32."""
    if gpus := tf.config.list_physical_devices("GPU"):
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        native = all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    elif platform.system() == "Linux":
        native = bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
    else:
        native = False
    return "mixed_bfloat16" if native else "float32"
