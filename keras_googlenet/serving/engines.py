"""The three ways to serve a bundle. Each starts its server, and has `stack` stop it."""

import contextlib
import csv
import dataclasses
import io
import secrets
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.parallel import core_count
from keras_googlenet.core.progress import logger
from keras_googlenet.serving import hosting
from keras_googlenet.serving.app import RestApp
from keras_googlenet.serving.configs import CONTAINER_BASE
from keras_googlenet.serving.local import LocalEndpoint

BINARY = "tensorflow_model_server"
IMAGE = "tensorflow/serving:2.20.0"
STOP_S = 15


@dataclasses.dataclass(frozen=True)
class Child:
    """A server in another process, and the file that takes its output."""

    process: subprocess.Popen[bytes]
    log: Path

    def require_running(self) -> None:
        if (code := self.process.poll()) is not None:
            last = " ".join(self.log.read_text("utf-8", "replace").splitlines()[-3:])
            raise UsageError(f"TF Serving stopped with exit code {code}: {last[-600:]}")


def why_no_binary() -> str | None:
    if not hasattr(socket, "AF_UNIX"):
        return f"{BINARY} needs Unix sockets"
    return None if shutil.which(BINARY) else f"{BINARY} is not on PATH"


def why_no_docker() -> str | None:
    if not shutil.which("docker"):
        return "docker is not on PATH"
    words = ["docker", "info", "--format", "{{.Architecture}}"]
    try:
        info = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=15, check=True)
    except subprocess.SubprocessError:
        return "no Docker engine answers"
    if (processor := info.stdout.strip()) in ("x86_64", "amd64"):
        return None
    return f"{IMAGE} is not built for {processor}" if processor else "no Docker engine answers"


def start_builtin(stack: contextlib.ExitStack, base: Path, rest: socket.socket) -> None:
    endpoint = LocalEndpoint(base)
    pool = stack.enter_context(ThreadPoolExecutor(core_count()))
    stack.enter_context(endpoint.watching())
    stack.enter_context(hosting.hosted(RestApp(endpoint, pool), rest))


def start_binary(
    stack: contextlib.ExitStack, base: Path, rest: socket.socket, grpc: socket.socket
) -> Child:
    host, rest_port = rest.getsockname()[:2]
    if host == hosting.EVERYWHERE:
        words = [BINARY, *_flags(base, grpc.getsockname()[1]), f"--rest_api_port={rest_port}"]
        rest.close()
        grpc.close()
        return _spawn(stack, words, _scratch(stack))

    # The binary listens on every interface or on none. So it gets a socket in a private folder,
    # which rules out its own REST, and this process listens in its place.
    from keras_googlenet.serving.grpc_client import GrpcClient

    path = _scratch(stack) / "grpc"
    child = _spawn(stack, [BINARY, *_flags(base, 0), f"--grpc_socket_path={path}"], path.parent)
    client = GrpcClient(f"unix:{path}", MODEL_NAME)
    pool = stack.enter_context(ThreadPoolExecutor(4 * core_count()))
    stack.callback(client.channel.close)
    stack.enter_context(hosting.relayed(grpc, path))
    stack.enter_context(hosting.hosted(RestApp(client, pool), rest))
    return child


def start_docker(
    stack: contextlib.ExitStack, base: Path, rest: socket.socket, grpc: socket.socket
) -> Child:
    name, mount = f"keras-googlenet-{secrets.token_hex(4)}", io.StringIO()
    # Docker reads a mount as a row of CSV.
    fields = ["type=bind", f"source={base}", f"target={CONTAINER_BASE}", "readonly"]
    csv.writer(mount).writerow(fields)
    words = ["docker", "run", "--rm", "--init", "--name", name, "--mount", mount.getvalue()[:-2]]
    for listener, inside in ((rest, 8501), (grpc, 8500)):
        words += ["--publish", f"{hosting.authority(*listener.getsockname()[:2])}:{inside}"]
        listener.close()
    words += ["--entrypoint", BINARY, IMAGE, *_flags(CONTAINER_BASE, 8500), "--rest_api_port=8501"]
    # A container outlives a `docker run` that had to be killed.
    stack.callback(subprocess.run, ["docker", "rm", "--force", name], capture_output=True)
    return _spawn(stack, words, _scratch(stack))


def _flags(base: Path | str, grpc_port: int) -> list[str]:
    model = [f"--model_name={MODEL_NAME}", f"--model_base_path={base}"]
    # By default, a model that cannot load is tried for five minutes before its error shows.
    return [*model, f"--port={grpc_port}", "--enable_profiler=false", "--max_num_load_retries=0"]


def _scratch(stack: contextlib.ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _spawn(stack: contextlib.ExitStack, words: list[str], scratch: Path) -> Child:
    with (log := scratch / "log").open("wb") as file:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def stop() -> None:
        process.terminate()
        try:
            process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    stack.callback(stop)
    logger.info("Its log is %s", log)
    return Child(process, log)
