"""Listens on one address, and runs an ASGI application or a relay there."""

import asyncio
import contextlib
import os
import selectors
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from keras_googlenet.core.errors import UsageError, require_range

LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"
DRAIN_S = 10
IDLE_S = 10.0
RELAY_IDLE_S = 120.0  # The relay cannot tell a slow answer from no request.


class _DroppingIdle(HttpToolsProtocol):
    """Drops a client that stalls. By itself, uvicorn only times the silence after a reply."""

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(IDLE_S, self._expire, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._restart()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart()
        super().on_response_complete()

    def _restart(self) -> None:
        self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(IDLE_S, self._expire, unsent)

    def _expire(self, unsent: int) -> None:
        answering = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        if answering or unsent != self.transport.get_write_buffer_size():
            self._restart()
        else:
            self.transport.abort()


def listen(host: str, port: int) -> socket.socket:
    """Opens a listening socket. Port 0 takes any that is free."""
    require_range("The port", port, 0, 65535)
    if not host:  # It would mean every interface.
        raise UsageError("--host is empty. Give an address of this machine.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None) or 0
        reason = os.strerror(code) if code > 0 else "No such address"
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def network_addresses() -> list[str]:
    """Returns this machine's IPv4 addresses, with loopback last."""
    entries = [entry for card in psutil.net_if_addrs().values() for entry in card]
    found = [entry.address for entry in entries if entry.family == socket.AF_INET]
    return sorted(found, key=lambda address: address.startswith("127."))


@contextlib.contextmanager
def hosted(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serves in a thread. Leaving the block lets the open requests finish."""
    config = uvicorn.Config(
        app,
        http=_DroppingIdle,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=DRAIN_S,
    )
    server = uvicorn.Server(config)

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # With no descriptor free, asyncio retries `accept`, and logs thousands of tracebacks.
        # A retry that is due after the listener has closed fails too.
        if "socket" not in context and listener.fileno() >= 0:
            loop.default_exception_handler(context)

    async def run() -> None:
        asyncio.get_running_loop().set_exception_handler(report)
        await server.serve([listener])

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def relayed(listener: socket.socket, target: Path) -> Iterator[None]:
    """Passes each connection on to a Unix socket."""

    stopped = threading.Event()

    def relay(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.settimeout(IDLE_S)
            client.recv(1, socket.MSG_PEEK)  # A gRPC client speaks first.
            with socket.socket(socket.AF_UNIX) as server, selectors.PollSelector() as selector:
                server.connect(str(target))
                for source, sink in ((client, server), (server, client)):
                    source.settimeout(RELAY_IDLE_S)
                    selector.register(source, selectors.EVENT_READ, (source, sink))
                while ready := selector.select(RELAY_IDLE_S):
                    source, sink = ready[0][0].data
                    if not (chunk := source.recv(1 << 16)):
                        return
                    sink.sendall(chunk)

    def accept() -> None:
        while not stopped.is_set():
            try:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()
            except TimeoutError:
                pass
            except OSError, RuntimeError:  # No descriptor or thread is free, for now.
                stopped.wait(0.1)

    listener.settimeout(0.2)  # Only Linux wakes `accept` when its socket is shut down.
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
