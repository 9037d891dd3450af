"""Chooses an engine, starts it, and waits until the model answers."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from keras_googlenet.conversion.signatures import MODEL_NAME
from keras_googlenet.core import workspace
from keras_googlenet.core.archives import REGIONS_FILE, read_member
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.progress import logger
from keras_googlenet.serving import engines, hosting
from keras_googlenet.serving.endpoint import ServerError
from keras_googlenet.serving.local import Stamp, stamp
from keras_googlenet.serving.rest_client import RestClient

OBSTACLES: dict[str, Callable[[], str | None]] = {
    "binary": engines.why_no_binary,
    "docker": engines.why_no_docker,
    "builtin": lambda: None,
}
START_S = 600  # Docker may have to pull the image.


@dataclasses.dataclass(frozen=True)
class Server:
    """A running server. The built-in engine has no `grpc_url`."""

    engine: str
    url: str
    grpc_url: str | None
    child: engines.Child | None
    base: Path

    def wait(self) -> NoReturn:
        """Blocks until an interrupt.

        Raises:
            UsageError: If TF Serving stops, or would go on answering with a deleted model.
        """
        seen: dict[Path, Stamp] = {}
        while True:
            if self.child:
                self.child.require_running()
                folders = {*seen, *workspace.list_versions(self.base).values()}
                now = {folder: found for folder in folders if (found := stamp(folder))}
                # TF Serving knows a model by its number alone, and keeps the last that it had.
                if (seen and not now) or any(seen.get(f, now[f]) != now[f] for f in now):
                    raise UsageError(
                        f"The model in {self.base} was deleted, and TF Serving would go on "
                        "answering with it. Run `serve` again after the next export."
                    )
                seen = dict(now)
            time.sleep(0.5)


@contextlib.contextmanager
def serve(
    bundle: str | os.PathLike[str],
    *,
    engine: str = "auto",
    host: str = hosting.LOOPBACK,
    port: int = 8501,
    grpc_port: int = 8500,
) -> Iterator[Server]:
    """Serves a bundle's newest export, and each later one, for as long as the block lasts.

    Args:
        bundle: A bundle folder, or its `serving` folder.
        engine: `binary` or `docker` for TF Serving, `builtin`, or `auto` for the first of those
            that can run here.
        host: The address to listen on. No server here has authentication.
        port: For REST. 0 takes any free port.
        grpc_port: For gRPC, likewise.

    Raises:
        UsageError: If there is no export, a port is taken, or the engine cannot start.

    Example:
        >>> with serve("result/") as server:  # doctest: +SKIP
        ...     open_model(server.url).predict("cat.jpg")
    """
    base = _find_base(Path(bundle))
    engine = _choose(engine, max(workspace.list_versions(base).items())[1])
    with contextlib.ExitStack() as stack:
        rest = stack.enter_context(hosting.listen(host, port))
        address, port = rest.getsockname()[:2]
        address = {hosting.EVERYWHERE: hosting.LOOPBACK, "::": "::1"}.get(address, address)
        origin, grpc_url, child = f"http://{hosting.authority(address, port)}", None, None
        if engine == "builtin":
            engines.start_builtin(stack, base, rest)
        else:
            logger.info("Starting TF Serving (%s)", engine)
            grpc = stack.enter_context(hosting.listen(host, grpc_port))
            grpc_url = f"grpc://{hosting.authority(address, grpc.getsockname()[1])}"
            start = engines.start_binary if engine == "binary" else engines.start_docker
            child = start(stack, base, rest, grpc)
        _wait_until_available(RestClient(origin, MODEL_NAME, timeout=5, retries=0), child)
        yield Server(engine, f"{origin}/v1/models/{MODEL_NAME}", grpc_url, child, base)


def _find_base(bundle: Path) -> Path:
    workspace.require_readable(bundle)
    for folder in (bundle / workspace.SERVING_FOLDER, bundle):
        if workspace.list_versions(folder):
            return folder.resolve()
    raise UsageError(f"{bundle} holds no export. Pass the --out folder of `run` or `export`.")


def _choose(engine: str, version: Path) -> str:
    if engine not in ("auto", *OBSTACLES):
        raise UsageError(f"--engine must be auto, {', '.join(OBSTACLES)}. Received: {engine!r}")
    reasons, tflite = list[str](), version / workspace.TFLITE_FILE
    is_rcnn = tflite.exists() and read_member(tflite.read_bytes(), REGIONS_FILE)
    for name in OBSTACLES if engine == "auto" else [engine]:
        if (
            reason := "the model is an R-CNN"
            if is_rcnn and name != "builtin"
            else OBSTACLES[name]()
        ):
            reasons.append(reason)
            continue
        if name == "builtin" and reasons:
            logger.info(
                "TF Serving cannot run here: %s. Using the built-in server.",
                ", and ".join(dict.fromkeys(reasons)),
            )
        return name
    raise UsageError(f"--engine {engine} cannot run: {reasons[0]}. Try --engine builtin.")


def _wait_until_available(client: RestClient, child: engines.Child | None) -> None:
    deadline = time.monotonic() + START_S
    while time.monotonic() < deadline:
        if child:
            child.require_running()
        with contextlib.suppress(ServerError):
            versions = client.status(None)["model_version_status"]
            if any(row["state"] == "AVAILABLE" for row in versions):
                return
            for failed in (row for row in versions if row["state"] == "END"):
                raise UsageError(f"The model did not load: {failed['status']['error_message']}")
        time.sleep(0.1)
    raise UsageError(f"The model was not available after {START_S} s. Try another --engine.")
