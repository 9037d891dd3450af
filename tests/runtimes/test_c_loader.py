"""The loader that TF Serving is built on, in this version and in an older one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import keras_googlenet as kg
from keras_googlenet.conversion.saved_model import graph_ops
from tests.conversion.test_saved_model import FILES
from tests.images.test_decoding import PHOTO, encoded, huge_png
from tests.support import RUNTIMES, assert_same_answers, noise

OLDER = RUNTIMES / "tensorflow/lib/libtensorflow.so.2"


@pytest.mark.parametrize(
    ("library", "version"),
    [
        (Path(tf.__file__).with_name("libtensorflow_cc.so.2"), tf.__version__),
        pytest.param(OLDER, "2.19.1", marks=pytest.mark.runtimes),
    ],
    ids=["current", "older"],
)
def test_requests_get_the_answers_of_predict(library, version, bundle):
    folder, model = bundle / "serving/1", kg.open_model(bundle / "model.keras")
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())

    def request(name, output, values):
        signature = saved.meta_graphs[0].signature_def[name]
        (source,) = signature.inputs.values()
        return source.name, signature.outputs[output].name, values

    files, example = list(FILES.values()), tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(files[0])
    requests = [
        request("serving_default", "probabilities", files),
        request("pixels", "probabilities", noise(2)),
        request("classify", "classes", [example.SerializeToString()]),
        request("class_names", "labels", np.arange(3, dtype=np.int32)),
        request("spec", "spec", np.zeros(1, np.int32)),
        request("serving_default", "labels", [encoded(PHOTO, "WEBP")]),
        request("serving_default", "labels", [huge_png()]),
        request("pixels", "labels", noise(1, 96)),
    ]
    for record in tf.data.TFRecordDataset(folder / "assets.extra/tf_serving_warmup_requests"):
        warm_up = PredictionLog.FromString(record.numpy()).predict_log.request
        (values,) = map(tf.make_ndarray, warm_up.inputs.values())
        values = list(values) if values.dtype == object else values
        requests.append(request(warm_up.model_spec.signature_name, "probabilities", values))
    child = subprocess.run(
        [sys.executable, Path(__file__).with_name("c_loader.py")],
        input=pickle.dumps((str(library), str(folder), requests)),
        stdout=subprocess.PIPE,
        check=True,
        env=os.environ | {"LD_LIBRARY_PATH": str(library.parent)},
    )
    replies, loaded, ops = pickle.loads(child.stdout)
    photos, pixels, classes, names, spec, webp, huge, wrong_size, *warm = replies

    assert loaded == version
    assert_same_answers(photos, list(model.probabilities(files)))
    np.testing.assert_allclose(pixels, model.run(list(noise(2))), atol=1e-4)
    assert (classes[0], names) == (b"red", [b"blue", b"green", b"red"])
    assert spec == [model.spec.to_json()]
    assert "JPEG or a PNG" in webp and "megapixels" in huge
    assert "[?,64,64,3]" in wrong_size
    assert [reply.shape for reply in warm] == [(1, 3)] * 2
    # The loader knows XLA's ops, which a stock server cannot run.
    assert graph_ops(saved) <= {op.name for op in OpList.FromString(ops).op if "Xla" not in op.name}
