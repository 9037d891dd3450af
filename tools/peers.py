"""Builds the models that ours is timed against. Needs the `peers` extra.

Latency does not depend on the weights' values, so they get random ones.
"""

import contextlib
import functools
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

# OpenVINO and NNCF take a CI machine's word as an opt-out of their telemetry.
os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

NOISE = np.random.default_rng(0).standard_normal((8, 1, 3, 224, 224), np.float32)
# Each block's first depthwise kernel, inner width, second depthwise kernel and width.
MOBILENET_BLOCKS = [
    (5, 192, 5, 96), *[(0, 192, 3, 96)] * 4, (3, 384, 0, 96),
    (3, 576, 3, 128), (5, 512, 5, 128), (0, 512, 5, 128), (0, 384, 5, 128), *[(0, 512, 3, 128)] * 2,
]  # fmt: skip


def stock_tflite(model, photos=None):
    """Converts a Keras model as TensorFlow's guide does: float32, or int8 if there are photos."""
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if photos is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([p[None].astype(np.float32)] for p in photos)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def conv(x, width, kernel=1, stride=1, activation="relu"):
    from keras import layers

    return layers.Conv2D(width, kernel, stride, "same", activation=activation)(x)


def depthwise(x, kernel=3, stride=1, activation=None):
    from keras import layers

    return layers.DepthwiseConv2D(kernel, stride, "same", activation=activation)(x)


def mobilenet_maps(size):
    """Returns MobileNetV4-Conv-Small's input, and its maps at strides 8, 16 and 32.

    This is its fastest form: no padding layers, and no pixel scaling.
    """
    import keras

    x = image = keras.Input((size, size, 3), batch_size=1)
    for shape in ((32, 3, 2), (32, 3, 2), (32,), (96, 3, 2), (64,)):
        x = conv(x, *shape)
    maps = []
    for first, inner, middle, width in MOBILENET_BLOCKS:
        stride = 1 if width == x.shape[-1] else 2
        maps += [x] * (stride == 2)
        y = conv(depthwise(x, first) if first else x, inner)
        y = conv(depthwise(y, middle, stride, "relu") if middle else y, width, activation=None)
        x = x + y if stride == 1 else y
    return image, [*maps, conv(x, 960)]


def random_int8(image, outputs):
    import keras

    model = keras.Model(image, outputs)
    for layer in model.layers:  # Or the signal would fade to zero.
        layer.set_weights([w + 0.05 * (w.ndim == 1) for w in layer.get_weights()])
    return stock_tflite(model, np.random.default_rng(0).integers(256, size=(4, *image.shape[1:])))


def mobilenet_v4(classes, size):
    from keras import layers

    image, maps = mobilenet_maps(size)
    x = conv(layers.GlobalAveragePooling2D(keepdims=True)(maps[-1]), 1280)
    return random_int8(image, layers.Dense(classes, "softmax")(layers.Flatten()(x)))


def yololite_nano(classes, size):
    """The layers of tools/yolo.py's network, up to its raw outputs, in int8."""
    from keras import layers, ops

    unit, join = functools.partial(conv, activation="silu"), layers.concatenate

    def fuse(first, second, width):
        parts = ops.split(unit(join([first, second]), width), 2, -1)
        for _ in range(2):
            parts.append(depthwise(parts[-1], activation="silu"))
        return unit(join(parts), width)

    def up(x):  # XNNPACK has no nearest neighbour, and this favours the peer.
        return layers.UpSampling2D(interpolation="bilinear")(x)

    def down(x):
        return unit(depthwise(x, stride=2), x.shape[-1])

    def head(x):
        half = unit(x, x.shape[-1] // 2, 3)
        return conv(join([half, depthwise(half, activation="silu")]), 4 + classes, activation=None)

    image, maps = mobilenet_maps(size)
    fine, middle, coarse = map(unit, maps, (96, 128, 256), strict=True)
    pools = [unit(coarse, 128)]
    for _ in range(3):
        pools.append(layers.MaxPooling2D(5, 1, "same")(pools[-1]))
    coarse = unit(join(pools), 256)
    middle = fuse(up(coarse), middle, 128)
    fine = fuse(up(middle), fine, 96)
    middle = fuse(down(fine), middle, 128)
    return random_int8(image, [*map(head, (fine, middle, fuse(down(middle), coarse, 256)))])


def torchvision_googlenet(folder, classes):
    """Writes it in float ONNX, int8 ONNX and int8 OpenVINO. PyTorch gets a process of its own."""
    if not (folder / "openvino.xml").exists():
        subprocess.run(
            [sys.executable, __file__, folder, str(classes)], check=True, stdout=sys.stderr
        )


def onnx_runtime(folder, threads):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # Or it slows the next model.
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
    return functools.partial(session.run, None, {"image": NOISE[0]})


def openvino_runtime(folder, threads):
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = (
        openvino.Core()
        .compile_model(folder / "openvino.xml", "CPU", settings)
        .create_infer_request()
    )
    return functools.partial(request.infer, [NOISE[0]], share_inputs=True)


def _write_torchvision(folder, classes):
    import nncf
    import openvino
    import torch
    import torchvision
    from onnxruntime import disable_telemetry_events, quantization

    disable_telemetry_events()
    model = torchvision.models.googlenet(num_classes=classes, aux_logits=False, init_weights=False)
    with torch.no_grad():
        for _ in range(20):  # Sets batch norm's statistics.
            model(torch.from_numpy(NOISE[:2, 0]))
    torch.onnx.export(
        model.eval(),
        (torch.from_numpy(NOISE[0]),),
        folder / "float.onnx",
        input_names=["image"],
        dynamo=False,
    )

    class Noise(quantization.CalibrationDataReader):
        feeds = iter([{"image": image} for image in NOISE])

        def get_next(self):
            return next(self.feeds, None)

    kinds = {
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QInt8,
    }
    quantization.quantize_static(
        folder / "float.onnx", folder / "int8.onnx", Noise(), per_channel=True, **kinds
    )
    network = openvino.Core().read_model(folder / "float.onnx")
    openvino.save_model(
        nncf.quantize(network, nncf.Dataset(list(NOISE)), subset_size=len(NOISE)),
        folder / "openvino.xml",
    )


if __name__ == "__main__":
    _write_torchvision(Path(sys.argv[1]), int(sys.argv[2]))
