"""The control channel as a service of any tree."""

from __future__ import annotations

import contextlib
import os
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import attrs
import trio

from nursery_sup.tree.checks import check_count, check_flag
from nursery_sup.tree.errors import SpecError
from nursery_sup.tree.policy import SECONDS
from nursery_sup.tree.specs import ChildSpec
from nursery_sup.tree.status import Exit

from .address import is_token
from .errors import ControlError
from .gate import Gate
from .operations import tree_operations
from .server import CLOSING_SECONDS, MAX_CONNECTIONS, Server, open_server
from .table import Access, Function
from .unix import SocketFile

if TYPE_CHECKING:
    from nursery_sup.tree.context import RunContext

_PATH = {"unit": "path"}
_SECRET = {"secret": True}


@attrs.frozen(kw_only=True)
class ControlSpec(ChildSpec):
    """Serves a tree's operations on a Unix `socket` of mode 0600, on a TCP `port`, or on both.

    TCP needs a `token`; `read_token` may only look. `tls_cert` and `tls_key` turn TLS on. A browser
    is refused unless its origin is in `allowed_origins`, and so is a Host that is neither an address,
    localhost, `host` nor in `allowed_hosts`. `add` and `apply` run code, so they need `allow_add`.
    `operations` are more functions declared with `operation`.
    """

    kind: ClassVar[str] = "control"

    name: str = "control"
    socket: str | Path | None = attrs.field(default=None, metadata=_PATH)
    host: str = "127.0.0.1"
    port: int | None = None
    token: str | None = attrs.field(default=None, repr=False, metadata=_SECRET)
    read_token: str | None = attrs.field(default=None, repr=False, metadata=_SECRET)
    tls_cert: str | Path | None = attrs.field(default=None, metadata=_PATH)
    tls_key: str | Path | None = attrs.field(default=None, metadata=_PATH)
    allowed_origins: Sequence[str] = ()
    allowed_hosts: Sequence[str] = ()
    allow_add: bool = False
    max_connections: int = MAX_CONNECTIONS
    operations: Sequence[Function] = attrs.field(default=(), repr=False)
    stop_timeout: float | None = attrs.field(default=CLOSING_SECONDS + 1, metadata=SECONDS)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        check_flag("control", "allow_add", self.allow_add)
        check_count("control", "max_connections", self.max_connections, least=1)
        if self.port is not None:
            check_count("control", "port", self.port, least=1, most=65535)
        for option in ("allowed_origins", "allowed_hosts", "operations"):
            value = getattr(self, option)
            self._set(option, (value,) if isinstance(value, str) else tuple(value))
        tokens = [token for token in (self.token, self.read_token) if token is not None]
        for wrong, cause, hint in (
            (
                self.socket is None and self.port is None,
                "it has nowhere to listen",
                "Give a socket or a port.",
            ),
            (self.port and self.token is None, "TCP needs a token", "Make one with: openssl rand -hex 24"),
            (
                not all(isinstance(token, str) and is_token(token) for token in tokens),
                "a token is empty, or cannot go in a header",
                "Use ASCII letters, digits and symbols, without spaces.",
            ),
            (
                self.read_token and self.token in (None, self.read_token),
                "two tokens are needed",
                "Let them differ.",
            ),
            (
                self.tls_key and not self.tls_cert,
                "a key is given without its certificate",
                "Give tls_cert too.",
            ),
            (self.tls_cert and not self.port, "TLS is for TCP", "Give a port too."),
            (
                not all(hasattr(function, "operation") for function in self.operations),
                "one of its operations is not declared",
                "Decorate each with @operation(...).",
            ),
        ):
            if wrong:
                raise SpecError(f"control: {cause}", hint=hint)

    async def run(self, context: RunContext) -> Exit | None:
        """Listen until the tree has stopped, then tell each client so."""
        try:
            await self._serve(context)
        except ControlError as error:
            return Exit(error=str(error))  # A taken port needs no traceback.
        return None

    async def _serve(self, context: RunContext) -> None:
        operations = tree_operations()
        operations.add(self.operations)
        with contextlib.ExitStack() as cleanup:
            # Whatever can fail comes before the server's nursery, which would wrap the error in a group.
            tls = self._tls()
            file = None if self.socket is None else SocketFile(os.fspath(self.socket))
            if file:
                cleanup.enter_context(file.socket)
                cleanup.callback(file.remove)
            listeners = await self._open_port()
            async with open_server(context.tree, operations, max_connections=self.max_connections) as server:
                self._listen(server, file, listeners, tls)
                context.ready()
                await context.wait_stop_requested()
                await server.close("the tree has stopped")

    def _listen(
        self,
        server: Server,
        file: SocketFile | None,
        listeners: list[trio.SocketListener],
        tls: ssl.SSLContext | None,
    ) -> None:
        access: Access = "code" if self.allow_add else "write"
        gate = Gate(
            self.token, self.read_token, access, (self.host, *self.allowed_hosts), self.allowed_origins
        )
        for listener in listeners:
            server.listen(listener, gate, tls=tls)
        if file:
            # Beside a port, the token is the port's. Without one, it can only be meant for the socket.
            gate = Gate(access=access, origins=gate.origins) if listeners else attrs.evolve(gate, hosts=None)
            server.listen(trio.SocketListener(trio.socket.from_stdlib_socket(file.socket)), gate)

    async def _open_port(self) -> list[trio.SocketListener]:
        try:
            return [] if self.port is None else await trio.open_tcp_listeners(self.port, host=self.host)
        except OSError as error:
            message = f"cannot listen on {self.host}:{self.port}: {error.strerror}"
            raise ControlError(message, hint="Choose another host or port.") from error

    def _tls(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # With no password given, OpenSSL would ask the terminal for one and block the tree.
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            message = f"cannot load the certificate {self.tls_cert} and its key: {error.strerror}"
            raise ControlError(message, hint="Give PEM files, with a key that has no password.") from error
        return context
