"""Says what this machine trains on, and chooses the precision that it is fastest in."""

import functools
import platform
import shutil
from pathlib import Path

import tensorflow as tf

from keras_googlenet.core.parallel import core_count


def describe_devices() -> str:
    """Names what trains here, to follow "Training on", and points out a GPU that is left idle."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        names = ", ".join(detail.get("device_name", "unnamed") for detail in details)
        return f"{len(gpus)} GPU{'s' * (len(gpus) > 1)} ({names}) in {compute_policy()}"
    description = f"the CPU ({core_count()} cores) in {compute_policy()}"
    if shutil.which("nvidia-smi"):
        description += '. To use an NVIDIA GPU on Linux or WSL2, run: pip install ".[cuda]"'
    return description


@functools.cache
def compute_policy() -> str:
    """Returns `mixed_bfloat16` where the hardware has it. Emulated, it is slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        native = all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    elif platform.system() == "Linux":
        native = bool(
            {b"avx512_bf16", b"amx_bf16"} & set(Path("/proc/cpuinfo").read_bytes().split())
        )
    else:
        native = False
    return "mixed_bfloat16" if native else "float32"
