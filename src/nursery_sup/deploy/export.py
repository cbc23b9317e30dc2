"""One exported file, and how it is installed."""

import contextlib
import os
from collections.abc import Iterable

import attrs

from nursery_sup.config.problems import Problem
from nursery_sup.tree.errors import NotSupported

MARK = "Written by nursery-sup export."


def comments(notes: Iterable[Problem]) -> str:
    """The top of a file whose comments start with "#"."""
    # A backslash at the end of a comment would swallow the next line of a unit file.
    return "".join("# " + str(line).rstrip("\\") + "\n" for line in (MARK, *notes))


@attrs.frozen
class Export:
    """`notes` has what changes on the way. `folder` is where the file belongs.

    `wanted_by` is a systemd target, whose folder gets the link that `systemctl enable` would make.
    """

    name: str
    text: str
    notes: tuple[Problem, ...] = ()
    folder: str = "."
    wanted_by: str | None = None
    next_step: str | None = None

    def install(self, folder: str | None = None) -> str:
        """Write the file whole or not at all, and return its path. It starts nothing.

        Raises:
            NotSupported: it cannot be written, or a file that we did not write is in its place.
        """
        folder = os.path.abspath(folder or self.folder)
        path = os.path.join(folder, self.name)
        try:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as old:
                if MARK.encode() not in old.read(1000):
                    message = f"{path} exists, and was not written by nursery-sup"
                    raise NotSupported(message, hint="Move it away, or choose another --name.")
            os.makedirs(folder, exist_ok=True)
            with open(draft := f"{path}.{os.getpid()}.new", "wb") as new:
                new.write(os.fsencode(self.text))
            os.chmod(draft, 0o644)
            os.replace(draft, path)
            if self.wanted_by:
                os.makedirs(wants := os.path.join(folder, f"{self.wanted_by}.wants"), exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.symlink(path, os.path.join(wants, self.name))
        except OSError as error:
            hint = "Run this as root, or choose a folder that you may write in."
            raise NotSupported(f"cannot write {path}: {error.strerror}", hint=hint) from None
        return path
