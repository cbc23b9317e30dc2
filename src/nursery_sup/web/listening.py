"""Opens the port. Whatever a wrong option can make fail is here, before any nursery could wrap the error."""

from __future__ import annotations

import ssl
from typing import TYPE_CHECKING, Self

import attrs
import trio

from nursery_sup.control.errors import ControlError

if TYPE_CHECKING:
    from .spec import WebSpec


@attrs.frozen
class Port:
    """Listening sockets, which a `with` block closes."""

    listeners: list[trio.SocketListener]
    tls: ssl.SSLContext | None

    @property
    def url(self) -> str:
        """Where a browser on this machine finds it."""
        host, number = self.listeners[0].socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{number}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for listener in self.listeners:
            listener.socket.close()


async def open_port(spec: WebSpec) -> Port:
    """Listen where the spec says, or raise `ControlError`."""
    tls = None
    if spec.tls_cert is not None:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # With no password given, OpenSSL would ask the terminal for one and block the tree.
            tls.load_cert_chain(spec.tls_cert, spec.tls_key, password="")
        except OSError as error:
            message = f"cannot load the certificate {spec.tls_cert} and its key: {error.strerror}"
            raise ControlError(message, hint="Give PEM files, with a key that has no password.") from error
    try:
        return Port(await trio.open_tcp_listeners(spec.port, host=spec.host), tls)
    except (OSError, UnicodeError) as error:
        message = f"cannot listen on {spec.host}:{spec.port}: {getattr(error, 'strerror', error)}"
        raise ControlError(message, hint="Choose another host or port.") from error
