"""Commands that print as things happen: logs and events."""

import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from nursery_sup.control.errors import Disconnected
from nursery_sup.daemon.palette import paint, prefix, tame, wants_colour

from . import rows
from .output import has_formats, print_data
from .paths import complete_path, resolve
from .target import connect, finds_a_tree

if TYPE_CHECKING:
    from nursery_sup.control.client import Client

_EVENT_COLOURS = dict.fromkeys(("crashed", "start_failed", "failed", "gave_up", "stuck"), "31") | {
    "ready": "32",
    "restarting": "33",
    "unhealthy": "33",
    "blocked": "33",
}
_RECENT_EVENTS = 1000


def _local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%F %T.%f}"[:-3]


def _is_upgrade(error: Disconnected) -> bool:
    return "upgraded" in error.message


class _LinePrinter:
    """Prints lines behind their paths, unless they are all of one child."""

    def __init__(self, client: "Client", paths: list[str], timestamps: bool) -> None:
        known = {each["path"]: each for each in rows.walk(client.call("status"))}
        tops = [known[path] for path in paths if path in known]
        self._alone = len(paths) == 1 and not any(map(rows.is_group, tops))
        self._width = max((len(child["path"]) for top in tops for child in rows.leaves(top)), default=0)
        self._timestamps = timestamps
        self._terminal, self._colour = sys.stdout.isatty(), wants_colour()

    def print(self, lines: Iterable[dict[str, Any]]) -> None:
        for line in lines:
            if not print_data(line, streamed=True):
                head = paint(_local_time(line["time"]), "2", self._colour) + " " if self._timestamps else ""
                head += "" if self._alone else prefix(line["path"], self._width, self._colour)
                print(head + (tame(line["text"], self._colour) if self._terminal else line["text"]))
        sys.stdout.flush()


@click.command("logs")
@click.argument("paths", nargs=-1, shell_complete=complete_path)
@click.option("--follow", "-f", is_flag=True, help="Keep printing, across restarts.")
@click.option(
    "--lines", "-n", type=click.IntRange(0), default=100, metavar="COUNT", help="Of each child. Default: 100."
)
@click.option("--timestamps", "-t", is_flag=True, help="Show when each line came.")
@has_formats
@finds_a_tree
def logs_command(paths: tuple[str, ...], follow: bool, lines: int, timestamps: bool) -> None:
    """Print the recent output of children."""
    with connect() as client:
        tops = resolve(client, paths or [""])
        printer = _LinePrinter(client, tops, timestamps)
        if not follow:
            if not print_data(found := client.call("logs", path=tops, lines=lines)):
                printer.print(found)
            return
    cursors: dict[str, int] = {}
    while True:
        try:
            with connect() as client:
                items = client.subscribe("open_logs", path=tops, lines=lines, since=cursors)
                cursors = items.answer["since"]
                for item in items:
                    for path, count in item["lost"].items():
                        print(f"[{count:,} bytes of {path} went by too fast to follow]", file=sys.stderr)
                    printer.print(item["lines"])
                    cursors |= {line["path"]: line["seq"] for line in item["lines"]}
                return
        except Disconnected as error:
            if not _is_upgrade(error):
                raise


@click.command("events")
@click.argument("paths", nargs=-1, shell_complete=complete_path)
@click.option("--follow", "-f", is_flag=True, help="Keep printing.")
@click.option(
    "--lines", "-n", type=click.IntRange(0), metavar="COUNT", help="How many past events. Default: 50."
)
@click.option(
    "--since", type=click.IntRange(0), metavar="SEQ", help="Begin after the event with this number."
)
@has_formats
@finds_a_tree
def events_command(paths: tuple[str, ...], follow: bool, lines: int | None, since: int | None) -> None:
    """Print what has happened in the tree."""
    if lines is None:
        lines = 50 if since is None else _RECENT_EVENTS + 1
    with connect() as client:
        tops = resolve(client, paths or [""])
        held = client.call("events", path=tops, since=since or 0)
        past = held[max(len(held) - lines, 0) :]
        if not follow and print_data(past):
            return
        _print_events(past)
    if follow:
        _print_events(_coming_events(tops, held[-1]["seq"] if held else since or 0))


def _coming_events(tops: list[str], since: int) -> Iterator[dict[str, Any]]:
    while True:
        try:
            with connect() as client:
                yield from client.subscribe("open_events", path=tops, since=since)
                raise Disconnected("the tree has stopped")
        except Disconnected as error:
            if not _is_upgrade(error):
                raise
            since = 0


def _print_events(events: Iterable[dict[str, Any]]) -> None:
    colour = wants_colour()
    for event in events:
        if not print_data(event, streamed=True):
            sentence = "\n".join(tame(line, False) for line in event["sentence"].split("\n"))
            stamp = paint(_local_time(event["time"]), "2", colour)
            print(stamp, paint(sentence, _EVENT_COLOURS.get(event["type"], ""), colour))
        sys.stdout.flush()
