"""Listens on one address, and runs an ASGI application or a relay there."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil
import uvicorn
from starlette.types import ASGIApp

from keras_googlenet.core.errors import UsageError, require_range

LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"
DRAIN_S = 10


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
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=DRAIN_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def relayed(listener: socket.socket, target: Path) -> Iterator[None]:
    """Passes each connection on to a Unix socket."""

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def relay(client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(str(target))
            threading.Thread(target=pump, args=(server, client), daemon=True).start()
            pump(client, server)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
