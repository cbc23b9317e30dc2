"""The handle's methods that a child answers itself, through what it offers with `context.offer`."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, Self

import trio

from .errors import NotSupported, SpecError
from .status import ChildStatus, to_data

# How often a follower looks whether a child that has never run has begun to.
_FIRST_RUN_POLL_SECONDS = 0.05


class LogLine(str):
    """One line of a child's output, without its line end.

    `seq` is a cursor: the position, in all the bytes that the child has written, from which to read on.
    An `unfinished` line has no end yet, so its `seq` is where it begins.
    """

    seq: int
    time: datetime
    stream: str
    unfinished: bool

    def __new__(cls, text: str, seq: int, time: datetime, stream: str, unfinished: bool = False) -> Self:
        line = super().__new__(cls, text)
        line.seq, line.time, line.stream, line.unfinished = seq, time, stream, unfinished
        return line

    def __getnewargs__(self) -> tuple[Any, ...]:
        return str(self), self.seq, self.time, self.stream, self.unfinished

    @property
    def text(self) -> str:
        """The line as a plain string."""
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON data."""
        return {"text": self.text} | {name: to_data(value) for name, value in vars(self).items()}


@dataclass(frozen=True, slots=True)
class Output:
    """What a follower is given: `lines`, or raw `data`. Pass `cursor` as `since` to read on.

    `lost` counts the bytes that left the ring before they were read. `ended` means no more will come.
    """

    cursor: int
    lines: tuple[LogLine, ...] = ()
    data: bytes = b""
    lost: int = 0
    ended: bool = False


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run uses, summed over its `processes`.

    `cpu_percent` is of one core, since the last sample or else the start. `memory` is resident bytes.
    """

    cpu_percent: float
    cpu_seconds: float
    memory: int
    descriptors: int
    threads: int
    processes: int

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON data."""
        return {name: getattr(self, name) for name in self.__slots__}


class Logs(Protocol):
    """Offered as "logs", lasting."""

    def recent(self, lines: int | None, since: int | None) -> list[LogLine]:
        """Return the last `lines` lines that are held, of those after the cursor `since`."""

    async def follow(self, since: int | None, raw: bool) -> Output:
        """Wait for output after the cursor, or after this moment."""

    def reopen(self) -> None:
        """Open the log files anew."""


class Signals(Protocol):
    """Offered as "signals"."""

    async def signal(self, signal: int | str, target: str) -> None:
        """Send a signal to the run."""


class Stdin(Protocol):
    """Offered as "stdin"."""

    async def send_input(self, data: bytes, close: bool) -> None:
        """Write to the run's input."""


class Meter(Protocol):
    """Offered as "usage"."""

    async def usage(self) -> Usage:
        """Take a sample."""


class Capabilities(abc.ABC):
    """Delegates to children without asking what kind they are."""

    @abc.abstractmethod
    def capability(self, path: str, name: str, *, optional: bool = False) -> Any: ...

    @abc.abstractmethod
    def status(self, path: str = "") -> ChildStatus: ...

    def logs(self, path: str, lines: int | None = 100, *, since: int | None = None) -> list[LogLine]:
        """Return the child's recent output, oldest first, across its runs.

        With `since`, a line's `seq`, only the finished lines after that one.

        Raises:
            NotSupported: this kind of child has no output.
        """
        _check_position(path, "lines", lines)
        _check_position(path, "since", since)
        logs: Logs | None = self.capability(path, "logs", optional=True)
        return [] if logs is None else logs.recent(lines, since)

    async def follow_logs(self, path: str, since: int | None = None, *, raw: bool = False) -> Output:
        """Wait for output after the cursor `since` (0: all that is held; None: from now), across runs.

        It comes as finished lines or, if `raw`, as bytes, prompts included. A follower never slows the
        child: one that falls behind is told what it lost. Cancelling loses nothing.

        Raises:
            NotSupported: this kind of child has no output.
        """
        _check_position(path, "since", since)
        while self.capability(path, "logs", optional=True) is None:
            self.status(path)  # Raises if it was removed without ever running.
            await trio.sleep(_FIRST_RUN_POLL_SECONDS)
            since = 0
        logs: Logs = self.capability(path, "logs")
        return await logs.follow(since, raw)

    def reopen_logs(self, path: str = "") -> None:
        """Open anew the log files of this child and all below it, after something else has moved them."""
        for child in self.status(path).walk():
            try:
                logs: Logs | None = self.capability(child.path, "logs", optional=True)
            except NotSupported:
                continue
            if logs is not None:
                logs.reopen()

    async def signal(self, path: str, signal: int | str, *, target: str = "main") -> None:
        """Send a signal, by name or number, to the child's run. "reload" is its `reload_signal`.

        `target` is "main", "group" (its process group) or "all" (its whole family).

        Raises:
            NotSupported: this kind of child takes no signals, or it has no run.
        """
        signals: Signals = self.capability(path, "signals")
        await signals.signal(signal, target)

    async def send_input(self, path: str, data: bytes | str, *, close: bool = False) -> None:
        """Write to the child's stdin, waiting while it does not read; then, if `close`, end its input.

        If this is cancelled, part of the data may have been written.

        Raises:
            NotSupported: the child has no run, or its stdin is not an open pipe.
        """
        stdin: Stdin = self.capability(path, "stdin")
        await stdin.send_input(data.encode() if isinstance(data, str) else data, close)

    async def usage(self, path: str) -> Usage:
        """Sample what the child's run uses now. Nothing is sampled unless someone asks.

        Raises:
            NotSupported: this kind of child cannot be measured, or it has no run.
        """
        meter: Meter = self.capability(path, "usage")
        return await meter.usage()


def _check_position(path: str, option: str, value: int | None) -> None:
    if value is not None and (type(value) is not int or value < 0):
        raise SpecError(f'logs of "{path}": {option} is {value!r}', hint="Give a whole number, 0 or more.")
