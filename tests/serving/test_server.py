import contextlib
import json
import re
import shutil
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import urllib3
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import JSONResponse
from tensorflow_serving.config import model_server_config_pb2

import keras_googlenet as kg
from keras_googlenet.serving import app, bodies, hosting, launcher, local
from keras_googlenet.serving.configs import write_configs
from keras_googlenet.serving.endpoint import RETRIES, ServerError
from tests.serving.test_contract import RED, b64, call, health
from tests.support import ROOT, command_json, install_program, spec, started

GOOD = {"instances": [b64(RED)]}


@pytest.fixture
def copy(bundle, tmp_path):
    folder = tmp_path / 'a, "b"'
    (folder / "serving/1").mkdir(parents=True)
    shutil.copy(bundle / "model.tflite", folder / "serving/1")
    return folder


@pytest.fixture
def server(copy, monkeypatch):
    monkeypatch.setattr(local, "POLL_S", 0.02)
    with kg.serve(copy, engine="builtin", port=0) as running:
        yield running


def publish(folder, version, content, server):
    (folder / "serving/new").mkdir()
    (folder / "serving/new/model.tflite").write_bytes(content)
    (folder / "serving/new").rename(folder / f"serving/{version}")
    deadline = time.monotonic() + 20
    while (reply := call(server, f"/versions/{version}"))[0] != 200:
        assert time.monotonic() < deadline
    return reply[1]["model_version_status"][0]["state"]


def test_a_new_export_drops_no_request_and_a_damaged_one_is_passed_over(server, copy, bundle):
    content, done = (bundle / "model.tflite").read_bytes(), threading.Event()

    def ask():
        return {call(server, ":predict", GOOD)[0] for _ in iter(done.is_set, True)}

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            assert publish(copy, 2, content, server) == "AVAILABLE"
            assert publish(copy, 3, content[:500], server) == "END"
        finally:
            done.set()
    assert set.union(*(client.result() for client in clients)) == {200}
    assert [call(server, f"/versions/{n}:predict", GOOD)[0] for n in (1, 2, 3)] == [404, 200, 404]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def relabelled(bundle):
    from keras_googlenet.conversion.metadata import add_metadata

    return add_metadata(
        (bundle / "model.tflite").read_bytes(), spec(labels=["red", "green", "blue"])
    )


def best(server):
    return call(server, ":predict", RED)[1]["predictions"][0]["labels"][0]


def test_a_deleted_model_stops_answering_and_its_successor_takes_over(server, copy, bundle):
    shutil.rmtree(copy)
    eventually(lambda: health(server) == 503)
    assert call(server, ":predict", GOOD)[0] == call(server, "")[0] == 404
    (copy / "serving").mkdir(parents=True)
    assert publish(copy, 1, relabelled(bundle), server) == "AVAILABLE"
    assert (best(server), health(server)) == ("blue", 200)


def test_a_model_replaced_between_two_looks_is_noticed(copy, bundle):
    endpoint = local.LocalEndpoint(copy / "serving")
    (copy / "serving/1/model.tflite").write_bytes(relabelled(bundle))
    endpoint.refresh()
    assert endpoint.predict("serving_default", [RED], None)["labels"][0, 0] == "blue"
    (copy / "serving/1/model.tflite").write_bytes(b"damaged")
    endpoint.refresh()
    with pytest.raises(ServerError, match="not found"):
        endpoint.predict("serving_default", [RED], None)


def test_tf_serving_is_not_left_answering_with_a_deleted_model(copy, monkeypatch):
    looks = iter([lambda: shutil.rmtree(copy / "serving")])
    monkeypatch.setattr(launcher, "time", SimpleNamespace(sleep=lambda _: next(looks)()))
    child = SimpleNamespace(require_running=lambda: None)
    with pytest.raises(kg.UsageError, match="was deleted"):
        launcher.Server("binary", "", None, child, copy / "serving").wait()


def test_the_watcher_outlives_any_error(server, copy, bundle, monkeypatch):
    failures = []
    with monkeypatch.context() as patch:
        patch.setattr(local, "list_versions", lambda _: failures.append(1) or 1 / 0)
        eventually(lambda: failures)
    assert publish(copy, 2, relabelled(bundle), server) == "AVAILABLE"


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit")
def test_it_recovers_by_itself_when_idle_clients_take_every_descriptor(copy, bundle):
    words = ["serve", copy, "--engine=builtin", "--port=0", "--json"]
    with started(*words) as process, contextlib.ExitStack() as idle:
        server = SimpleNamespace(**json.loads(process.stdout.readline()))
        child = psutil.Process(process.pid)
        child.rlimit(psutil.RLIMIT_NOFILE, (64, 64))
        address = ("127.0.0.1", urllib3.util.parse_url(server.url).port)
        for _ in range(80):
            idle.enter_context(socket.create_connection(address))
        eventually(lambda: child.num_fds() == 64)
        assert publish(copy, 2, relabelled(bundle), server) == "AVAILABLE"
        assert best(server) == "blue"
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=30)[1]


HEADERS = b"POST /v1/models/googlenet:predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"


@pytest.mark.parametrize("sent", [b"", HEADERS[:20], HEADERS + b"{"], ids=["none", "head", "body"])
def test_a_client_that_stalls_is_dropped(sent, server, monkeypatch):
    monkeypatch.setattr(hosting, "IDLE_S", 0.2)
    with socket.create_connection(
        ("127.0.0.1", urllib3.util.parse_url(server.url).port), 4
    ) as idle:
        idle.sendall(sent)
        assert idle.recv(1) == b""


def test_a_client_that_waits_for_a_slow_answer_is_kept(server, monkeypatch):
    monkeypatch.setattr(hosting, "IDLE_S", 0.5)
    monkeypatch.setattr(app.RestApp, "_run", lambda *_: time.sleep(1.5) or b"{}")
    assert urllib3.PoolManager().request("POST", server.url + ":predict", body=RED).status == 200


def test_the_relay_outlives_a_failed_accept_and_drops_idle_clients(tmp_path_factory, monkeypatch):
    class Exhausted(socket.socket):
        def accept(self):
            self.__class__.accept = socket.socket.accept
            raise OSError(24, "Too many open files")

    monkeypatch.setattr(hosting, "IDLE_S", 0.5)
    monkeypatch.setattr(hosting, "RELAY_IDLE_S", 1)
    path = tmp_path_factory.mktemp("relay") / "socket"
    with (
        socket.create_server(str(path), family=socket.AF_UNIX) as target,
        Exhausted(fileno=hosting.listen("127.0.0.1", 0).detach()) as listener,
        hosting.relayed(listener, path),
        socket.create_connection(listener.getsockname(), 10) as silent,
        socket.create_connection(listener.getsockname(), 10) as client,
    ):
        target.settimeout(10)
        client.sendall(b"ping")
        with target.accept()[0] as inner:
            inner.sendall(inner.recv(4).upper())
            assert [client.recv(4), client.recv(4), silent.recv(4)] == [b"PING", b"", b""]


def test_a_client_notices_that_the_classes_have_changed(server, copy, bundle):
    remote = kg.open_model(server.url)
    publish(copy, 2, relabelled(bundle), server)
    with pytest.raises(kg.UsageError, match="other classes"):
        remote.predict(RED)


@pytest.mark.parametrize(
    ("limit", "status"),
    [("MAX_BODY_BYTES", 413), ("MAX_QUEUED_BYTES", 503), ("MAX_QUEUED_REQUESTS", 503)],
)
def test_a_request_past_a_limit_is_refused_and_frees_its_place(limit, status, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(app, limit, 0)
        assert call(server, ":predict", GOOD)[0] == status
    monkeypatch.setattr(app, "MAX_QUEUED_REQUESTS", 1)
    assert call(server, ":predict", GOOD)[0] == 200


def test_idle_connections_do_not_fill_the_queue(server, monkeypatch):
    monkeypatch.setattr(app, "MAX_QUEUED_REQUESTS", 1)
    with socket.create_connection(("127.0.0.1", urllib3.util.parse_url(server.url).port)) as idle:
        idle.sendall(HEADERS)
        assert [call(server, ":predict", GOOD)[0] for _ in range(3)] == [200] * 3


def test_work_that_nobody_waits_for_is_abandoned(copy, monkeypatch):
    endpoint = local.LocalEndpoint(copy / "serving")
    monkeypatch.setattr(local, "TIMEOUT_S", -1)
    with endpoint.watching(), pytest.raises(ServerError, match="took over"):
        endpoint.predict("serving_default", [RED], None)
    with pytest.raises(ServerError, match="stopping"):
        endpoint.predict("serving_default", [RED], None)


KEYS = ["instances", "inputs", "b64", "pixels", "image_bytes", "image/encoded"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
)
NAMES = st.sampled_from(["", "pixels", "class_names", "classify"]) | VALUES


@given(NAMES, st.sampled_from(["instances", "inputs", "examples"]), st.lists(VALUES) | VALUES)
def test_any_body_is_parsed_or_gets_a_400(name, key, value):
    body = json.dumps({"signature_name": name, key: value}).encode()
    for parse in (bodies.parse_predict, bodies.parse_classify):
        for content in (body, body[:-3], b"[" * 10**5, b"\xff" + body):
            try:
                assert len(parse(content))
            except ServerError as error:
                assert error.status == 400


@pytest.mark.parametrize("value", [-1, 256, 2**70, True, "1"])
def test_a_pixel_that_is_no_byte_is_refused(value):
    with pytest.raises(ServerError, match="uint8"):
        bodies.parse_predict(json.dumps({"signature_name": "pixels", "inputs": [value]}).encode())


def test_a_client_gives_up_on_a_busy_or_silent_server():
    calls = []

    async def busy(scope, receive, send):
        calls.append(scope["path"])
        await JSONResponse({"error": "full"}, 503)(scope, receive, send)

    with hosting.listen("127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        for scheme in ("grpc", "http"):
            with pytest.raises(kg.UsageError, match=f"No answer from .*{address}"):
                kg.open_model(f"{scheme}://{address}", timeout=0.05)
        with hosting.hosted(busy, listener), pytest.raises(kg.UsageError, match="full"):
            kg.open_model(f"http://{address}/v1/models/other/versions/3")
    assert calls.count("/v1/models/other/versions/3/metadata") == 1 + RETRIES


@pytest.mark.parametrize(
    ("processor", "engine", "said"),
    [("x86_64", "docker", ""), ("aarch64", "builtin", "aarch64"), ("", "builtin", "no Docker")],
)
def test_serve_picks_an_engine_and_stops_cleanly(processor, engine, said, copy, monkeypatch):
    monkeypatch.setenv("PATH", "")
    install_program(monkeypatch, copy, "docker", ROOT / "tests/serving/docker.py")
    monkeypatch.setenv("DOCKER_PROCESSOR", processor)
    monkeypatch.setenv("DOCKER_CALLS", str(copy / "calls"))
    (copy / "red.jpg").write_bytes(RED)
    with started("serve", copy, "--port", 0, "--grpc-port", 0, "--json") as process:
        reply = json.loads(process.stdout.readline())
        best = command_json("predict", reply["url"], copy / "red.jpg")["predictions"][0]
        process.send_signal(signal.SIGTERM)
        assert said in process.communicate(timeout=30)[1]
    assert (reply["engine"], best["label"], process.returncode) == (engine, "red", 0)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urllib3.util.parse_url(reply["url"]).port))
    if engine == "docker":
        _, run, remove = map(json.loads, (copy / "calls").read_text().splitlines())
        published = [run[index + 1] for index, word in enumerate(run) if word == "--publish"]
        assert [port.split(":")[::2] for port in published] == [
            ["127.0.0.1", "8501"],
            ["127.0.0.1", "8500"],
        ]
        assert remove == ["rm", "--force", run[run.index("--name") + 1]]


def test_what_cannot_start_says_why(server, copy, monkeypatch):
    (copy / "crash.py").write_text("raise SystemExit('Illegal instruction')")
    install_program(monkeypatch, copy, "tensorflow_model_server", copy / "crash.py")
    for folder, options, message in (
        (copy, {"port": urllib3.util.parse_url(server.url).port}, "already in use"),
        (copy, {"port": 0, "grpc_port": 0}, "exit code 1: Illegal instruction"),
        (copy, {"host": ""}, "--host"),
        (copy / "bin", {}, "holds no export"),
    ):
        with pytest.raises(kg.UsageError, match=message), kg.serve(folder, **options):
            pass


def test_the_configs_fit_tf_serving_and_a_users_edits_stay(bundle, tmp_path):
    config = model_server_config_pb2.ModelServerConfig()
    (model,) = text_format.Parse(
        (bundle / "models.config").read_text(), config
    ).model_config_list.config
    assert (model.name, model.model_platform) == ("googlenet", "tensorflow")
    for name in ("Dockerfile", "compose.yaml"):
        text = (ROOT / "export/tf_serving" / name).read_text()
        assert f" {model.base_path}\n" in text and "batching" not in text
    (tmp_path / "models.config").write_text("mine")
    write_configs(tmp_path)
    assert (tmp_path / "models.config").read_text() == "mine"


def test_batching_takes_a_full_request_and_format_1s_file_is_renewed(real_data, tmp_path):
    released = (real_data / "released/format-1/batching.config").read_text()
    path = tmp_path / "batching.config"
    path.write_text(edited := released.replace("2000", "500"))
    write_configs(tmp_path)
    assert path.read_text() == edited
    path.write_text(released)
    write_configs(tmp_path)
    values = dict(re.findall(r"^(\w+) { value: (\w+) }", path.read_text(), re.MULTILINE))
    queue = int(values["max_execution_batch_size"]) * int(values["max_enqueued_batches"])
    # The scheduler's two reasons to turn a request away.
    assert bodies.MAX_IMAGES <= int(values["max_batch_size"]) <= queue
    assert values["enable_large_batch_splitting"] == "true"
