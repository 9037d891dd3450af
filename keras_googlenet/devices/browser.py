"""Times models in any phone's browser, on a page that runs LiteRT.js."""

import json
import math
import mimetypes
import queue
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import platformdirs
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from keras_googlenet.core.archives import read_spec
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.core.progress import logger
from keras_googlenet.inference.latency import Benchmark, Show
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.serving import hosting

VERSION = "2.5.3"
PACKAGES = ("core", "wasm-utils")
CDN = "https://cdn.jsdelivr.net/npm/@litertjs"
SCRIPT = Path(__file__).with_name("photos.js")
MAX_REPLY_BYTES = 32_000_000
IDLE_S, LOADING_S = 30, 300

type Replies = queue.SimpleQueue[list[Benchmark] | UsageError | None]


def benchmark_browser(
    models: Sequence[tuple[str, Path]], runs: int, host: str, port: int, show: Show | None
) -> list[Benchmark]:
    """Serves the page until a browser has sent its timings, or with `show`, for more runs too."""
    classifiers = [
        LiteModel(path, None if read_spec(path, path) else UNNAMED) for _, path in models
    ]
    replies: Replies = queue.SimpleQueue()
    library = install_litert_js()
    page = _render([name for name, _ in models], classifiers, runs, local=library is not None)

    async def receive(request: Request) -> Response:
        try:
            if not 0 < int(request.headers["content-length"]) <= MAX_REPLY_BYTES:
                raise ValueError
            replies.put(_read_reply(await request.json(), models))
        except ValueError, KeyError, TypeError, RecursionError, OverflowError:
            return Response(status_code=400)
        return Response()

    async def start(request: Request) -> Response:
        replies.put(None)
        return HTMLResponse(page)

    # Windows's registry may call scripts plain text, which a browser refuses to run.
    mimetypes.add_type("text/javascript", ".js")
    routes: list[BaseRoute] = [
        Route("/", start),
        Route("/photos.js", Response(SCRIPT.read_bytes(), media_type="text/javascript")),
        Route("/timings", receive, methods=["POST"]),
        *(Route(f"/{i}.tflite", Response(model.content)) for i, model in enumerate(classifiers)),
        *([Mount("/litert", StaticFiles(directory=library))] if library else []),
    ]
    # Others on the network can reach the port, but cannot fetch the model without this.
    secret = secrets.token_hex(5)
    app = Starlette(routes=[Mount(f"/{secret}", routes=routes)])
    with hosting.listen(host, port) as listener, hosting.hosted(app, listener):
        address, port = listener.getsockname()[:2]
        shown = hosting.network_addresses() if address == hosting.EVERYWHERE else [address]
        urls = [f"http://{hosting.authority(each, port)}/{secret}/" for each in shown]
        hint = f" For a phone, add --host {hosting.EVERYWHERE}" * (address == hosting.LOOPBACK)
        logger.warning("Open %s in the browser to time.%s", " or ".join(urls), hint)
        return _collect(replies, show)


def _collect(replies: Replies, show: Show | None) -> list[Benchmark]:
    """Returns the last timings. A None among the replies is a page that has begun to load."""
    results: list[Benchmark] = []
    patience = None
    while True:
        try:
            reply = replies.get(timeout=patience)
        except queue.Empty, KeyboardInterrupt:
            if not results:
                raise
            return results
        if isinstance(reply, UsageError):
            raise reply
        if reply and not show:
            return reply
        if reply and show:
            show(results := reply)
            logger.info("Reload the page to run it again. Ctrl-C ends this.")
        if results and not sys.stdout.isatty():  # A script cannot press Ctrl-C.
            patience = IDLE_S if reply else LOADING_S


def install_litert_js() -> Path | None:
    """Returns a cached copy of LiteRT.js, or None if npm cannot fetch one."""
    folder = platformdirs.user_cache_path("keras-googlenet") / f"litert-js-{VERSION}"
    if not folder.exists() and (npm := shutil.which("npm")):
        logger.info("Fetching LiteRT.js %s", VERSION)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            words = [npm, "install", "--ignore-scripts", "--no-audit", "--prefix", scratch]
            words += [f"@litertjs/{name}@{VERSION}" for name in PACKAGES]
            if not subprocess.run(words, capture_output=True).returncode and not folder.exists():
                Path(scratch, "node_modules", "@litertjs").rename(folder)
    return folder if folder.exists() else None


def _render(names: list[str], classifiers: list[LiteModel], runs: int, local: bool) -> str:
    roots = {name: f"./litert/{name}" if local else f"{CDN}/{name}@{VERSION}" for name in PACKAGES}
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("browser.html.jinja").render(
        imports={f"@litertjs/{name}": f"{root}/dist/index.js" for name, root in roots.items()},
        settings={
            "wasm": f"{roots['core']}/wasm/",
            "runs": runs,
            "models": [
                {"name": name, "spec": _spec(model), "quantization": model.input_quantization}
                for name, model in zip(names, classifiers, strict=True)
            ],
        },
    )


def _spec(model: LiteModel) -> dict[str, object]:
    stored: dict[str, object] = json.loads(model.spec.to_json())
    return stored | {"labels": model.labels, "outputs": model.spec.outputs}


def _read_reply(reply: Any, models: Sequence[tuple[str, Path]]) -> list[Benchmark] | UsageError:
    if "error" in reply:
        return UsageError(f"The browser could not run the model: {reply['error']!s:.300}")
    results = []
    for (name, path), row in zip(models, reply["models"], strict=True):
        times, load_ms = [float(time) for time in row["times"]], float(row["load"])
        if not times or not all(0 <= value < math.inf for value in (*times, load_ms)):
            raise ValueError
        p50_ms, p95_ms = np.percentile(times, (50, 95)).tolist()
        device, size_mb = f"{reply['device']!s:.200}", path.stat().st_size / 1e6
        results.append(Benchmark(name, device, 1, p50_ms, p95_ms, load_ms, None, size_mb))
    return results
