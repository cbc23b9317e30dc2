"""The `attach` command: this terminal as a child's input and output."""

import codecs
import contextlib
import os
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from typing import Any

import click

from nursery_sup.control.client import Client
from nursery_sup.tree.errors import SupervisionError

from .paths import complete_path
from .target import connect, finds_a_tree

_DETACH_KEY = b"\x1d"  # Ctrl-]
_QUIET_SECONDS = 0.5
_LINGER_SECONDS = 5


class _Echo(threading.Thread):
    """Copies the child's output to ours. `over` becomes readable when there will be no more."""

    def __init__(self, items: Iterator[dict[str, Any]]) -> None:
        super().__init__(daemon=True)
        self._items = items
        self.over, self._signal_over = os.pipe()
        self.error: SupervisionError | None = None
        self.last_output = 0.0

    def run(self) -> None:
        try:
            for item in self._items:
                self.last_output = time.monotonic()
                _write(item["text"])
        except SupervisionError as error:
            self.error = error
        except OSError:
            pass
        os.close(self._signal_over)


def _write(text: str) -> None:
    # Not through sys.stdout: a thread that holds its lock would abort the interpreter's exit.
    data = text.encode(sys.stdout.encoding, "replace")
    while data:
        data = data[os.write(1, data) :]


@contextlib.contextmanager
def _raw_keys() -> Iterator[None]:
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0)
        mode = termios.tcgetattr(0)
        mode[tty.OFLAG] = before[tty.OFLAG]
        termios.tcsetattr(0, termios.TCSANOW, mode)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


@click.command("attach")
@click.argument("path", shell_complete=complete_path)
@click.option(
    "--lines", "-n", type=click.IntRange(0), default=10, metavar="COUNT", help="Earlier lines. Default: 10."
)
@finds_a_tree
def attach_command(path: str, lines: int) -> None:
    """Connect this terminal to a process, as for a debugger.

    Ctrl-C or Ctrl-D detaches, and the child runs on. A child with `pty: true` gets every key, and
    Ctrl-] detaches from it.
    """
    with connect() as typing:
        typing.call("send_input", path=path, data="")
        items = connect().subscribe("open_output", path=path, lines=lines)
        first = next(items)
        raw = first["pty"] and os.isatty(0)
        if os.isatty(0):
            print(f"attached to {path}; {'Ctrl-]' if raw else 'Ctrl-C'} detaches", file=sys.stderr)
        _write(first["text"])
        echo = _Echo(items)
        echo.start()
        with contextlib.suppress(KeyboardInterrupt), _raw_keys() if raw else contextlib.nullcontext():
            _type_into(typing, path, echo, raw)
    if echo.error:
        raise echo.error
    if os.isatty(0):
        print("\ndetached", file=sys.stderr)


def _type_into(client: Client, path: str, echo: _Echo, raw: bool) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    while echo.over not in select.select([0, echo.over], [], [])[0] and (keys := os.read(0, 65536)):
        keys, detach, _ = keys.partition(_DETACH_KEY) if raw else (keys, b"", b"")
        client.call("send_input", path=path, data=decoder.decode(keys))
        if detach:
            return
    # Piped input ends before the child has answered it.
    echo.last_output = ended = time.monotonic()
    while not os.isatty(0) and echo.is_alive() and time.monotonic() < ended + _LINGER_SECONDS:
        if time.monotonic() > echo.last_output + _QUIET_SECONDS:
            return
        echo.join(0.05)
