"""TF Serving's REST routes, in front of any `Endpoint`."""

import asyncio
import json
import re
from concurrent.futures import Executor

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from keras_googlenet.conversion import signatures
from keras_googlenet.core.progress import logger
from keras_googlenet.serving import bodies
from keras_googlenet.serving.endpoint import (
    STOPPING,
    TIMEOUT_S,
    TOO_SLOW,
    Endpoint,
    Json,
    ServerError,
)

MAX_BODY_BYTES = 64_000_000
MAX_QUEUED_BYTES = 512_000_000
MAX_QUEUED_REQUESTS = 256
FULL = "The server's queue is full. Try again shortly."
HEALTH = "/health"
ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18}))?(?P<action>.*)", re.DOTALL
)
ACTIONS = {("GET", ""), ("GET", "/metadata"), ("POST", ":predict"), ("POST", ":classify")}


class RestApp:
    """An ASGI application. Its event loop only moves bytes; `workers` parse and classify."""

    def __init__(self, endpoint: Endpoint, workers: Executor) -> None:
        self._endpoint, self._workers = endpoint, workers
        self._queued: dict[int, int] = {}  # The bytes that each open request holds.
        self._waiting = 0  # Whole requests only, or idle connections could fill the queue.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                status, reply = 200, await self._answer(request)
        except ServerError as error:
            status, reply = error.status, _error(str(error))
        except TimeoutError:
            status, reply = 504, _error(TOO_SLOW)
        except asyncio.CancelledError:
            status, reply = 503, _error(STOPPING)
        except ClientDisconnect:
            return
        except Exception:
            logger.exception("A request failed")
            status, reply = 500, _error("The server failed. Its log has the cause.")
        finally:
            self._queued.pop(id(request), None)
        await Response(reply, status, media_type="application/json")(scope, receive, send)

    async def _answer(self, request: Request) -> bytes:
        path = request.scope["path"]
        if path == HEALTH and request.method in ("GET", "HEAD"):
            return await self._health()
        route = ROUTE.fullmatch(path)
        if not route or (request.method, route["action"]) not in ACTIONS:
            status = 400 if path.startswith("/v1/") else 404
            raise ServerError(status, f"Malformed request: {request.method} {path}")
        if route["name"] != signatures.MODEL_NAME:
            raise ServerError(404, f"Servable not found for request: Latest({route['name']})")
        version, action = int(route["version"]) if route["version"] else None, route["action"]
        if request.method == "GET":  # Probes must not wait behind photos.
            describe = self._endpoint.metadata if action else self._endpoint.status
            return _encode(await asyncio.to_thread(describe, version))
        body = await self._read(request)
        if self._waiting >= MAX_QUEUED_REQUESTS:
            raise ServerError(503, FULL)
        self._waiting += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._workers, self._run, action, body, version)
        finally:
            self._waiting -= 1

    async def _health(self) -> bytes:
        try:  # A status is given for a version that is still loading; metadata is not.
            reply = await asyncio.to_thread(self._endpoint.metadata, None)
        except ServerError as error:
            raise ServerError(503, str(error)) from error
        return _encode({"status": "ok", "version": reply["model_spec"]["version"]})

    async def _read(self, request: Request) -> bytes:
        key, chunks = id(request), []
        self._queued[key] = 0
        declared = int(request.headers.get("content-length", 0))
        async for chunk in request.stream():
            self._queued[key] += len(chunk)
            if max(declared, self._queued[key]) > MAX_BODY_BYTES:
                raise ServerError(413, f"The body is over {MAX_BODY_BYTES // 10**6} MB.")
            if sum(self._queued.values()) > MAX_QUEUED_BYTES:
                raise ServerError(503, FULL)
            chunks.append(chunk)
        return b"".join(chunks)

    def _run(self, action: str, body: bytes, version: int | None) -> bytes:
        if action == ":classify":
            files = bodies.parse_classify(body)
            return _encode(
                bodies.classify_reply(self._endpoint.predict(signatures.BYTES, files, version))
            )
        signature, values, by_row = bodies.parse_predict(body)
        outputs = self._endpoint.predict(signature, values, version)
        return _encode(bodies.predict_reply(outputs, by_row))


def _encode(content: Json) -> bytes:
    return json.dumps(content).encode()


def _error(message: str) -> bytes:
    return _encode({"error": message})
