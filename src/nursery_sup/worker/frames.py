"""The wire: a length of four bytes, big-endian, then that many bytes of one JSON object in UTF-8."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator
from typing import Any, Final

import trio

MAX_FRAME: Final = 16 * 1024 * 1024

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_decode = json.JSONDecoder().decode


class BadFrame(Exception):
    """The worker broke the protocol. The text follows its name."""


def pack(message: dict[str, Any]) -> bytes:
    """Raises ValueError, which says why it cannot be sent."""
    try:
        body = _encode(message).encode()
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if len(body) > MAX_FRAME:
        raise ValueError(f"it takes {len(body):,} bytes, over the frame limit of {MAX_FRAME:,}")
    return len(body).to_bytes(4) + body


class Wire:
    """The host's end of a connection. Nothing blocks: what the socket will not take waits for `flush`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.ended = False
        self._in = bytearray()
        self._out = bytearray()
        self._backlog = trio.lowlevel.ParkingLot()

    def write(self, frame: bytes) -> bool:
        """False if the other end is gone, and has got none of it."""
        if not self._out:
            try:
                frame = frame[self.socket.send(frame) :]
            except BlockingIOError:
                pass
            except OSError:
                return False
        if frame:
            self._out += frame
            self._backlog.unpark()
        return True

    async def flush(self) -> None:
        """Write the backlog, whenever there is one, until cancelled."""
        while True:
            if not self._out:
                await self._backlog.park()
            await trio.lowlevel.wait_writable(self.socket)
            try:
                del self._out[: self.socket.send(self._out)]
            except BlockingIOError:
                pass
            except OSError:
                self._out.clear()

    def fill(self) -> bool:
        """Take what has arrived. False if nothing has."""
        try:
            data = self.socket.recv(65536)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._in += data
        self.ended = not data
        return not self.ended

    def messages(self) -> Iterator[dict[str, Any]]:
        """Yield the whole frames that have arrived. Raises `BadFrame`."""
        buffer = self._in
        while len(buffer) >= 4:
            size = int.from_bytes(buffer[:4])
            if size > MAX_FRAME:
                raise BadFrame(
                    f"sent an oversized frame: {size:,} bytes, over the limit of {MAX_FRAME:,}; "
                    f"it begins with {bytes(buffer[:20])!r}"
                )
            if len(buffer) < size + 4:
                return
            body = buffer[4 : size + 4]
            del buffer[: size + 4]
            try:
                message = _decode(body.decode())
            except (ValueError, RecursionError):
                raise BadFrame(f"sent a frame that is not JSON: {bytes(body[:60])!r}") from None
            if type(message) is not dict:
                raise BadFrame(f"sent a frame that is not a JSON object: {bytes(body[:60])!r}")
            yield message

    def truncation(self) -> str | None:
        """What to say of a frame that has begun and not ended."""
        if len(self._in) >= 4:
            return f"sent a truncated frame: {len(self._in) - 4:,} of {int.from_bytes(self._in[:4]):,} bytes"
        return "sent a truncated frame, which ends inside its length" if self._in else None
