"""The errors of the workspace's tools."""

import contextlib
from collections.abc import Iterator

from nursery_sup.tree.errors import SupervisionError


class WorkspaceError(SupervisionError):
    """A tool could not do what was asked."""


class OutOfBounds(WorkspaceError):
    """A path leads out of the workspace, or to a place in it that may not be written."""


class NoMatch(WorkspaceError):
    """The text that a change is about is not in the file, or is there more than once."""


class BadDiff(WorkspaceError):
    """The text is not a unified diff of one file."""


class Unavailable(WorkspaceError):
    """A program that the tool needs is not installed, or does not work here."""


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the system's errors into ours. `action` follows "cannot"."""
    try:
        yield
    except OSError as error:
        hint = "Check the path, its permissions and the disk's free space."
        if isinstance(error, FileNotFoundError):
            hint = "Paths start at the workspace's root. search_files with no pattern lists its files."
        raise WorkspaceError(f"cannot {action}: {error.strerror or error}", hint=hint) from error


def check_range(name: str, value: float, least: float, most: float = 2**53) -> None:
    """Refuse a number outside the bounds."""
    if not least <= value <= most:
        bounds = f"{least:,} or more" if most == 2**53 else f"a number from {least:,} to {most:,}"
        raise WorkspaceError(f"{name} is {value}", hint=f"Give {bounds}.")
