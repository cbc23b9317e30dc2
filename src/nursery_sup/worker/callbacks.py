"""Calls and messages from a worker to the functions of its spec's `host`."""

from __future__ import annotations

import inspect
import logging
import math
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import trio

from ..tree.errors import suggestion
from .frames import BadFrame, Wire, pack

#: How many of a worker's calls and messages may be unanswered at once.
MOST_OPEN = 256


class Callbacks:
    """Calls run side by side; messages one after another, in the order that they were sent."""

    def __init__(self, path: str, host: Mapping[str, Callable[..., Any]], wire: Wire) -> None:
        self._path = path
        self._host = host
        self._wire = wire
        self._open = 0
        self._post, self._inbox = trio.open_memory_channel[dict[str, Any]](math.inf)

    def take(self, message: dict[str, Any], nursery: trio.Nursery | None) -> None:
        if type(message["id"]) is not int or type(message["method"]) is not str:
            raise TypeError("it needs a whole number as its id, and a method")
        self._open += 1
        if self._open > MOST_OPEN:
            raise BadFrame(f"has more than {MOST_OPEN} calls to the host unanswered")
        if message["type"] == "send":
            self._post.send_nowait(message)
        elif nursery is not None:
            nursery.start_soon(self._answer, message)

    async def deliver_messages(self) -> None:
        async for message in self._inbox:
            await self._answer(message)

    async def _answer(self, message: dict[str, Any]) -> None:
        method, one_way = message["method"], message["type"] == "send"
        try:
            if method not in self._host:
                raise LookupError(f'the host has no function "{method}". {suggestion(method, self._host)}')
            value = self._host[method](*message.get("args", ()), **message.get("kwargs", {}))
            value = await value if inspect.isawaitable(value) else value
            frame = pack({"type": "result", "id": message["id"], "value": None if one_way else value})
        except Exception as error:
            if one_way:
                logging.getLogger("nursery_sup").exception("a message from %s failed", self._path)
            trace = traceback.format_exc()[-65536:]
            told = {"type": type(error).__name__, "message": str(error)[:65536], "traceback": trace}
            frame = pack({"type": "error", "id": message["id"], "error": told})
        self._open -= 1
        self._wire.write(frame)
