"""The errors of what is stored."""

from ..tree.errors import SupervisionError


class StorageError(SupervisionError):
    """A database cannot be read or written. Supervision goes on."""


class Damaged(StorageError):
    """A database's file is not sound."""
