"""The control channel: a table of operations, its JSON-RPC websocket server, and two clients.

Names load on first use, so that `Client` never imports Trio.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .async_client import AsyncClient, connect
    from .client import Client
    from .errors import ControlError, Disconnected, Forbidden, Unauthorized, Unreachable
    from .spec import ControlSpec
    from .table import Feed, Operations, operation

__all__ = [
    "AsyncClient",
    "Client",
    "ControlError",
    "ControlSpec",
    "Disconnected",
    "Feed",
    "Forbidden",
    "Operations",
    "Unauthorized",
    "Unreachable",
    "connect",
    "operation",
]

_HOMES = {
    "AsyncClient": "async_client",
    "connect": "async_client",
    "Client": "client",
    "ControlSpec": "spec",
    "Feed": "table",
    "Operations": "table",
    "operation": "table",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES.get(name, 'errors')}", __name__), name)
