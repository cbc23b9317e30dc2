"""The control channel: a table of operations, its JSON-RPC websocket server, and two clients.

Names load on first use, so that `Client` never imports Trio.
"""

from typing import TYPE_CHECKING

from nursery_sup.lazy import on_first_use

__all__ = [
    "AsyncClient",
    "Client",
    "ControlError",
    "ControlSpec",
    "Disconnected",
    "Forbidden",
    "Unauthorized",
    "Unreachable",
    "connect",
    "operation",
]

if TYPE_CHECKING:
    from .async_client import AsyncClient, connect
    from .client import Client
    from .errors import ControlError, Disconnected, Forbidden, Unauthorized, Unreachable
    from .spec import ControlSpec
    from .table import operation
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "async_client": "AsyncClient connect",
            "client": "Client",
            "errors": "ControlError Disconnected Forbidden Unauthorized Unreachable",
            "spec": "ControlSpec",
            "table": "operation",
        },
    )

    def __dir__():
        return __all__
