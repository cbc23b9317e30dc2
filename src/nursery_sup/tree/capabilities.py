"""The handle's methods that a child answers itself, through what it offers with `context.offer`."""

from __future__ import annotations

import abc
from datetime import datetime
from typing import Any, Protocol, Self


class LogLine(str):
    """One line of a child's output, without its line end. `seq` grows by one with each line of a child."""

    seq: int
    time: datetime
    stream: str

    def __new__(cls, text: str, seq: int, time: datetime, stream: str) -> Self:
        line = super().__new__(cls, text)
        line.seq, line.time, line.stream = seq, time, stream
        return line


class Logs(Protocol):
    """Offered as "logs", lasting."""

    def recent(self, lines: int | None, since: int | None) -> list[LogLine]:
        """Return the last `lines` lines that are held, of those numbered above `since`."""


class Signals(Protocol):
    """Offered as "signals"."""

    async def signal(self, signal: int | str, target: str) -> None:
        """Send a signal to the run."""


class Capabilities(abc.ABC):
    """Delegates to children without asking what kind they are."""

    @abc.abstractmethod
    def capability(self, path: str, name: str, *, optional: bool = False) -> Any: ...

    def logs(self, path: str, lines: int | None = 100, *, since: int | None = None) -> list[LogLine]:
        """Return the child's recent output, oldest first, across its runs.

        Raises:
            NotSupported: this kind of child has no output.
        """
        logs: Logs | None = self.capability(path, "logs", optional=True)
        return [] if logs is None else logs.recent(lines, since)

    async def signal(self, path: str, signal: int | str, *, target: str = "main") -> None:
        """Send a signal, by name or number, to the child's run.

        Raises:
            NotSupported: this kind of child takes no signals, or it has no run.
        """
        signals: Signals = self.capability(path, "signals")
        await signals.signal(signal, target)
