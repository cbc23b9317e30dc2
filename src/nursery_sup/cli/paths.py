"""Children's paths on the command line: globs, and completion."""

import contextlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import click

from nursery_sup.tree.errors import ChildNotFound, SupervisionError

from .rows import walk
from .target import connect

if TYPE_CHECKING:
    from nursery_sup.control.client import Client


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def resolve(client: "Client", patterns: Sequence[str]) -> list[str]:
    """The paths that the patterns name, without those below another. `*` stops at a slash; `**` does not.

    Raises:
        ChildNotFound: a glob matches nothing.
    """
    known = [each["path"] for each in walk(client.call("status"))][1:] if any(map(is_glob, patterns)) else []
    paths: list[str] = []
    for pattern in (each.strip("/") for each in patterns):
        if not is_glob(pattern) or pattern in known:
            paths.append(pattern)
        elif found := [path for path in known if _matches(path.split("/"), pattern.split("/"))]:
            paths += found
        else:
            hint = "`*` stops at a slash and `**` does not. `nursery-sup list` shows the paths."
            raise ChildNotFound(f'no child matches "{pattern}"', path=pattern, hint=hint)
    chosen = dict.fromkeys(paths)
    return [path for path in chosen if not any(path[:i] in chosen for i, c in enumerate(path) if c == "/")]


def _matches(steps: list[str], pattern: list[str]) -> bool:
    if not steps or not pattern:
        return not steps and not pattern
    if pattern[0] == "**":
        return _matches(steps[1:], pattern) or _matches(steps[len(pattern) == 1 :], pattern[1:])
    return fnmatchcase(steps[0], pattern[0]) and _matches(steps[1:], pattern[1:])


def complete_path(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    """Offer the paths of the running tree."""
    with (
        context.scope(cleanup=False),
        contextlib.suppress(SupervisionError, click.UsageError),
        connect(1) as client,
    ):
        return [
            each["path"]
            for each in walk(client.call("status"))
            if each["path"] and each["path"].startswith(begun)
        ]
    return []
