import hashlib
import http.server
import threading

import numpy as np
import pytest
from huggingface_hub import constants

import keras_googlenet as kg
from keras_googlenet.conversion.predictors import KerasPredictor
from keras_googlenet.images.framing import load_pixels
from keras_googlenet.models import bvlc
from keras_googlenet.models.storage import carried_spec
from tests.support import spec

CONTENT = b"stand-in weights"


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A local stand-in for both download sites. Maps "hub" and "second" to what each serves."""
    served = {}

    class Site(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub = "hub" * (self.path == f"/{bvlc.REPOSITORY}/resolve/main/{bvlc.FILE_NAME}")
            body = served.get(hub or self.path[1:], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
        monkeypatch.setattr(bvlc, "SECOND_SOURCE", f"{address}/second")
        monkeypatch.setattr(bvlc, "SHA256", hashlib.sha256(CONTENT).hexdigest())
        yield served
        server.shutdown()


@pytest.mark.parametrize(
    "served", [{"hub": CONTENT}, {"second": CONTENT}, {"hub": b"wrong", "second": CONTENT}]
)
def test_download_takes_the_first_source_with_the_right_hash(sources, served, capsys):
    sources.update(served)
    assert bvlc.download().read_bytes() == CONTENT
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("served", [{}, {"hub": b"wrong", "second": b"wrong"}])
def test_a_failed_download_never_gives_random_weights(sources, served):
    sources.update(served)
    with pytest.raises(kg.UsageError, match=r"--weights FILE.*--weights none"):
        kg.GoogLeNet()


@pytest.mark.parametrize("name", ["weights.onnx", "weights.keras", "model.weights.h5"])
def test_a_wrong_file_is_refused(name, tmp_path):
    (tmp_path / name).write_bytes(CONTENT)
    with pytest.raises(kg.UsageError, match=name):
        kg.GoogLeNet(weights=tmp_path / name)


def test_probabilities_match_onnx_runtime(real_data, real_weights):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    pixels = np.stack(
        [load_pixels(p, spec(224)) for p in sorted(real_data.glob("imagenet/train/*/*"))[:8]]
    )
    session = onnxruntime.InferenceSession(real_weights)
    caffe = (pixels[..., ::-1] - np.float32([104, 117, 123])).transpose(0, 3, 1, 2)
    expected = np.concatenate([session.run(None, {"data_0": image[None]})[0] for image in caffe])
    np.testing.assert_allclose(kg.GoogLeNet(weights=real_weights)(pixels), expected, atol=1e-4)


@pytest.mark.slow
def test_the_reference_result(real_data, real_weights):
    result = kg.evaluate(
        KerasPredictor(model := kg.GoogLeNet(weights=real_weights), carried_spec(model)),
        real_data / "imagenet",
    )
    assert (result.count, result.top1, result.top5) == (
        1000,
        pytest.approx(0.731, abs=0.0015),
        pytest.approx(0.910, abs=0.0015),
    )


def test_fine_tuning_freezes_only_the_early_stages(real_weights):
    model = kg.GoogLeNet(weights=real_weights, classes=2, auxiliary=True)
    kg.compile_model(model)
    names = ("conv1", "inception_3b_3x3", "inception_4a_1x1", "aux1_conv", "main")
    assert [model.get_layer(name).trainable for name in names] == [False, False, True, True, True]
