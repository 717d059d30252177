"""A socket, and an application on it until Ctrl-C or SIGTERM."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sparsetext.common.errors import InputError

GRACE_SECONDS = 5


def is_loopback(host: str) -> bool:
    with _explained(host):
        return ipaddress.ip_address(_address(host, 0)[1][0]).is_loopback


@contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    """Within it, SIGTERM is Ctrl-C, and both are an ordinary end."""
    if not 0 <= port < 2**16:
        raise InputError(f"A port is a number from 0 to 65535, not {port}.")
    with _explained(f"{host}, port {port}"):
        family, address = _address(host, port)
        server_socket = socket.create_server(address, family=family)
    # Or each token would wait for the receipt of the last one.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with server_socket, suppress(KeyboardInterrupt):
            yield server_socket
    finally:
        signal.signal(signal.SIGTERM, before)


def url_of(server_socket: socket.socket) -> str:
    host, port = server_socket.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def reachable_url(server_socket: socket.socket) -> str:
    """For a link that others get. "Every address" is none that they could open."""
    host, port = server_socket.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        return f"http://{socket.gethostname()}:{port}"
    return url_of(server_socket)


def run(app: ASGIApp, server_socket: socket.socket, after_grace: Callable[[], None] = lambda: None) -> None:
    """On a signal, open requests have some seconds to finish before `after_grace` is called."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, after_grace)
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app, timeout_graceful_shutdown=GRACE_SECONDS + 2, log_level="warning", lifespan="off", ws="none"
    )
    Server(config).run([server_socket])


def _address(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Of a name with several, IPv4 is the one that most clients try."""
    addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot listen on {place}: {cause}. Choose another --host or --port.") from error
