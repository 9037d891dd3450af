"""What a client may count on from any engine. TF Serving joins in wherever it is installed."""

import base64
import contextlib
import json
import subprocess

import numpy as np
import psutil
import pytest
import urllib3
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.report.records import curl_line
from keras_googlenet.serving.launcher import OBSTACLES
from tests.images.test_decoding import PHOTO, encoded, huge_png, turned
from tests.support import COLOURS, ROOT, assert_same_answers, draw, install_program


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


GREEN, RED = (encoded(draw(COLOURS[name], 1), "JPEG") for name in ("green", "red"))


@pytest.fixture(
    scope="module",
    params=["builtin", "stand-in", "binary", pytest.param("docker", marks=pytest.mark.slow)],
)
def server(request, bundle, tmp_path_factory):
    engine = request.param
    with contextlib.ExitStack() as stack:
        if engine == "stand-in":
            engine, patch = "binary", stack.enter_context(pytest.MonkeyPatch.context())
            script, folder = ROOT / "tests/serving/model_server.py", tmp_path_factory.mktemp("path")
            install_program(patch, folder, "tensorflow_model_server", script)
        elif reason := OBSTACLES[engine]():
            pytest.skip(reason)
        yield stack.enter_context(kg.serve(bundle, engine=engine, port=0, grpc_port=0))


def call(server, action, body=None):
    body = body if body is None or isinstance(body, bytes) else json.dumps(body)
    reply = urllib3.request("GET" if body is None else "POST", server.url + action, body=body)
    return reply.status, reply.json()


def health(server):
    return urllib3.request("GET", server.url.partition("/v1/")[0] + "/health").status


def test_our_front_end_has_a_health_route_and_takes_a_photo_as_the_body(server, tmp_path):
    if server.engine == "docker":
        pytest.skip("TF Serving's own REST has neither")
    assert health(server) == 200
    (tmp_path / "cat.jpg").write_bytes(RED)
    words = ["curl", "-s", "--noproxy", "*", "--data-binary", "@cat.jpg", server.url + ":predict"]
    reply = json.loads(subprocess.check_output(words, cwd=tmp_path))
    assert reply == call(server, ":predict", {"instances": [b64(RED)]})[1]
    assert call(server, ":predict", encoded(PHOTO, "PNG"))[0] == 200
    for kind in ("WEBP", "GIF", "TIFF"):
        status, reply = call(server, ":predict", encoded(PHOTO, kind))
        assert status == 400 and "a JPEG or a PNG" in reply["error"]
        assert "codec" not in reply["error"]


def test_status_and_metadata(server):
    ok = {"error_code": "OK", "error_message": ""}
    row = {"version": "1", "state": "AVAILABLE", "status": ok}
    assert call(server, "") == call(server, "/versions/1") == (200, {"model_version_status": [row]})
    signatures = call(server, "/metadata")[1]["metadata"]["signature_def"]["signature_def"]
    pixels = signatures["pixels"]["inputs"]["pixels"]
    assert pixels["dtype"] == "DT_UINT8"
    assert [side["size"] for side in pixels["tensor_shape"]["dim"]] == ["-1", "64", "64", "3"]
    outputs = signatures["serving_default"]["outputs"]
    assert set(outputs) == {"probabilities", "labels", "scores", "sure"}
    assert outputs["sure"]["dtype"] == "DT_BOOL"
    assert signatures["spec"]["outputs"]["spec"]["dtype"] == "DT_STRING"


def test_row_and_column_forms(server):
    files = [b64(GREEN), b64(RED)]
    rows = call(server, ":predict", {"instances": files})[1]["predictions"]
    assert [row["labels"][0] for row in rows] == ["green", "red"]
    assert rows[0]["scores"] == sorted(rows[0]["probabilities"], reverse=True)
    named = {"instances": [{"image_bytes": file} for file in files]}
    assert call(server, "/versions/1:predict", named)[1] == {"predictions": rows}
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for inputs in (files, {"image_bytes": files}):
        assert call(server, ":predict", {"inputs": inputs})[1] == {"outputs": columns}


def test_the_other_signatures(server):
    pixels = np.asarray(draw(COLOURS["red"], 1, (64, 64))).tolist()
    reply = call(server, ":predict", {"signature_name": "pixels", "instances": [pixels]})[1]
    assert reply["predictions"][0]["labels"][0] == "red"
    names = {"signature_name": "class_names", "instances": [2, 0]}
    assert call(server, ":predict", names)[1] == {"predictions": ["red", "blue"]}
    examples = {"signature_name": "classify", "examples": [{"image/encoded": b64(GREEN)}]}
    assert call(server, ":classify", examples)[1]["results"][0][0][0] == "green"


def test_a_white_frame_is_not_sure(server):
    white = np.full((64, 64, 3), 255, np.uint8)
    files = [b64(RED), b64(encoded(Image.fromarray(white), "PNG"))]
    red, blank = call(server, ":predict", {"instances": files})[1]["predictions"]
    assert red["sure"] is True and blank["sure"] is False
    pixels = {"signature_name": "pixels", "inputs": [white.tolist()]}
    assert call(server, ":predict", pixels)[1]["outputs"]["sure"] == [False]


def test_the_spec_is_that_of_the_file_and_reaches_clients(server, bundle):
    spec = kg.Classifier(bundle).spec
    reply = call(server, ":predict", {"signature_name": "spec", "instances": [0]})[1]
    assert list(map(json.loads, reply["predictions"])) == [json.loads(spec.to_json())]
    for url in filter(None, (server.url, server.grpc_url)):
        assert kg.open_model(url).spec == spec


BAD = {
    "not JSON": (":predict", b"{", 400),
    "no inputs": (":predict", {}, 400),
    "both forms": (":predict", {"instances": [b64(RED)], "inputs": [b64(RED)]}, 400),
    "not base64": (":predict", {"instances": [{"b64": "%%"}]}, 400),
    "wrong name": (":predict", {"instances": [{"photo": b64(RED)}]}, 400),
    "WebP": (":predict", {"instances": [b64(encoded(PHOTO, "WEBP"))]}, 400),
    "truncated": (":predict", {"instances": [b64(RED[:700])]}, 400),
    "too many pixels": (":predict", {"instances": [b64(huge_png(6000))]}, 400),
    "signature": (":predict", {"signature_name": "x", "instances": [b64(RED)]}, 400),
    "floats": (":predict", {"signature_name": "pixels", "inputs": [[[[0.5] * 3] * 64] * 64]}, 400),
    "index": (":predict", {"signature_name": "class_names", "inputs": [3]}, 400),
    "feature": (":classify", {"signature_name": "classify", "examples": [{"x": 1}]}, 400),
    "version": ("/versions/7:predict", {"instances": [b64(RED)]}, 404),
    "model": ("x:predict", {"instances": [b64(RED)]}, 404),
    "verb": (":guess", {}, 400),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_gets_its_status_and_a_message(server, name):
    action, body, wanted = BAD[name]
    status, reply = call(server, action, body)
    assert (status, list(reply)) == (wanted, ["error"])
    assert name != "too many pixels" or "32 megapixels" in reply["error"]


def test_clients_get_the_answers_of_the_model_on_disk(server, bundle, photos):
    model = kg.open_model(bundle if server.engine == "builtin" else bundle / "model.keras")
    files = [GREEN, turned(6, "JPEG"), turned(6, "WEBP"), encoded(PHOTO, "BMP"), np.asarray(PHOTO)]
    for url in filter(None, (server.url, server.grpc_url)):
        remote = kg.open_model(url)
        *rows, damaged = remote.probabilities([*files, RED[:700]])
        assert_same_answers(rows, list(model.probabilities(files)))
        assert isinstance(damaged, kg.UsageError) and remote.labels == model.labels
        assert kg.evaluate(url, photos).top1 == kg.evaluate(model, photos).top1
        crops = [kg.MultiCrop(each, 10).predict(RED)[0].probability for each in (remote, model)]
        assert crops[0] == pytest.approx(crops[1], abs=1e-4)


def test_the_printed_curl_line_works(server, tmp_path):
    draw(COLOURS["red"], 1, (3000, 2000)).save(tmp_path / "photo.jpg", quality=95)
    line = "export no_proxy='*'; " + curl_line(server.url)
    reply = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(reply.stdout)["predictions"][0]["labels"][0] == "red"


def test_nothing_listens_beyond_this_machine(server):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= {"127.0.0.1"}
