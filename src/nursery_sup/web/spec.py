"""The web server as a service of any tree."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import attrs

from nursery_sup.control.address import is_token
from nursery_sup.control.errors import ControlError
from nursery_sup.control.table import Function
from nursery_sup.tree.checks import check_count, check_flag
from nursery_sup.tree.errors import SpecError
from nursery_sup.tree.policy import SECONDS
from nursery_sup.tree.specs import ChildSpec
from nursery_sup.tree.status import Exit

if TYPE_CHECKING:
    from nursery_sup.tree.context import RunContext

_PATH = {"unit": "path"}
_SECRET = {"secret": True}

logger = logging.getLogger("nursery_sup.web")


@attrs.frozen(kw_only=True)
class WebSpec(ChildSpec):
    """Serves a tree's dashboard, REST API and metrics on `host` and `port`.

    It always needs a `token`; `read_token` may only look. The other options are `ControlSpec`'s.
    Port 0 takes a free one, and `tree.service("web")` is the address as a URL.
    """

    kind: ClassVar[str] = "web"

    name: str = "web"
    host: str = "127.0.0.1"
    port: int = 9001
    token: str | None = attrs.field(default=None, repr=False, metadata=_SECRET)
    read_token: str | None = attrs.field(default=None, repr=False, metadata=_SECRET)
    tls_cert: str | Path | None = attrs.field(default=None, metadata=_PATH)
    tls_key: str | Path | None = attrs.field(default=None, metadata=_PATH)
    allowed_origins: Sequence[str] = ()
    allowed_hosts: Sequence[str] = ()
    allow_add: bool = False
    max_connections: int = 200
    operations: Sequence[Function] = attrs.field(default=(), repr=False)
    stop_timeout: float | None = attrs.field(default=2, metadata=SECONDS)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        check_flag("web", "allow_add", self.allow_add)
        check_count("web", "port", self.port, most=65535)
        check_count("web", "max_connections", self.max_connections, least=2)
        for option in ("allowed_origins", "allowed_hosts", "operations"):
            value = getattr(self, option)
            self._set(option, (value,) if isinstance(value, str) else tuple(value))
        tokens = [token for token in (self.token, self.read_token) if token is not None]
        for wrong, cause, hint in (
            (self.token is None, "it needs a token", "Make one with: openssl rand -hex 24"),
            (
                not all(isinstance(token, str) and is_token(token) for token in tokens),
                "a token is empty, or cannot go in a header",
                "Use ASCII letters, digits and symbols, without spaces.",
            ),
            (self.token == self.read_token, "token and read_token are the same", "Let them differ."),
            (
                not (isinstance(self.host, str) and self.host),
                f"host is {self.host!r}",
                "Give an address: 127.0.0.1 for this machine, 0.0.0.0 for every network.",
            ),
            (
                not all(isinstance(each, str) and "://" in each for each in self.allowed_origins),
                "one of allowed_origins is not an origin",
                "Write each like https://ops.example.org",
            ),
            (
                self.tls_key and not self.tls_cert,
                "a key is given without its certificate",
                "Give tls_cert too.",
            ),
            (
                not all(hasattr(function, "operation") for function in self.operations),
                "one of its operations is not declared",
                "Decorate each with @operation(...).",
            ),
        ):
            if wrong:
                raise SpecError(f"web: {cause}", hint=hint)

    async def run(self, context: RunContext) -> Exit | None:
        """Listen until the tree has stopped, then end each stream."""
        from .listening import open_port

        try:
            check_installed()
            port = await open_port(self)
        except ControlError as error:
            return Exit(error=str(error))  # A taken port needs no traceback.
        with port:
            from .serving import open_site
            from .sources import open_local

            async with open_local(context.tree, self.operations) as source, open_site(self, port, [source]):
                logger.info("the dashboard is at %s", port.url)
                context.offer("web", port.url)
                context.ready()
                await context.wait_stop_requested()
        return None


def check_installed() -> None:
    """Raise `ControlError`, with the command to install them, unless the extra's libraries are there."""
    for module in ("starlette", "hypercorn", "prometheus_client"):
        if importlib.util.find_spec(module) is None:
            raise ControlError(
                f"cannot serve the dashboard: {module} is not installed",
                hint="Install the extra: pip install 'nursery-sup[web]'",
            )
