"""A tree's status as text."""

from collections.abc import Iterator

from .status import ChildStatus


def render_tree(status: ChildStatus) -> str:
    """Draw a child and all below it, one to a line, with state and what else is worth knowing."""
    rows = [(branch + child.name, child) for branch, child in branches(status)]
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {child.state:<9} {notes(child)}".rstrip() for label, child in rows)


def branches(status: ChildStatus, branch: str = "", indent: str = "") -> Iterator[tuple[str, ChildStatus]]:
    """Yield each child with the lines that lead to it."""
    yield branch, status
    for child in status.children:
        last = child is status.children[-1]
        yield from branches(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))


def notes(child: ChildStatus) -> str:
    """Return a child's strategy, pid, restarts and last failure on one line."""
    parts = [child.strategy] if child.strategy else []
    if child.limit_used:
        parts.append(f"{child.limit_used} of {child.limit} restarts used")
    if child.pid is not None:
        parts.append(f"pid {child.pid}")
    if child.restarts:
        parts.append(f"{child.restarts} restart{'s' * (child.restarts != 1)}")
    if child.state in ("pending", "backoff", "failed") and child.reason:
        parts.append(child.reason)
    return printable(", ".join(parts))


def printable(text: str) -> str:
    """Return `text` with line ends and terminal controls escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
