"""What the daemon remembers between its lives, in SQLite: named JSON values, grouped by kind."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import trio

from .errors import DaemonError

if TYPE_CHECKING:
    import sqlite3

SCHEMA_VERSION = 1

_BUSY_SECONDS = 3
_CREATE = """
CREATE TABLE IF NOT EXISTS remembered (
    position INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (kind, name)
)"""
_PUT = "INSERT INTO remembered VALUES (NULL, ?1, ?2, ?3) ON CONFLICT (kind, name) DO UPDATE SET value = ?3"
_DROP = "DELETE FROM remembered WHERE kind = ? AND name = ?"

logger = logging.getLogger("nursery_sup.daemon")

#: New values by kind and name. None forgets.
Edits = Mapping[tuple[str, str], Any]


class Store:
    """Reads come from memory. A change is on disk when `commit` returns, unless `durable` is off.

    A damaged file is set aside, and the store starts empty.

    Raises:
        DaemonError: the file is from a newer version, or cannot be read now.
    """

    def __init__(self, path: str, *, durable: bool = True) -> None:
        self._path = path
        self._durable = durable
        self._values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._writing = trio.Lock()
        if os.path.exists(path):
            self._load()

    def all(self, kind: str) -> dict[str, Any]:
        """The values of one kind by name, oldest first."""
        return dict(self._values[kind])

    async def commit(self, edits: Edits) -> None:
        """Make all of the edits or none. Once it has begun to write, it cannot be cancelled.

        Raises:
            DaemonError: nothing was changed.
        """
        async with self._writing:
            if self._durable and edits:
                await trio.to_thread.run_sync(self._write, edits)
            for (kind, name), value in edits.items():
                if value is None:
                    self._values[kind].pop(name, None)
                else:
                    self._values[kind][name] = value

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        import sqlite3
        from urllib.parse import quote

        # In a read-only folder, SQLite cannot make the side files of WAL mode.
        uri = f"file:{quote(os.fsencode(self._path))}{'' if self._durable else '?immutable=1'}"
        with contextlib.closing(
            sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)
        ) as database:
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise DaemonError(
                    f"{self._path} is from a newer nursery-sup (schema {version}, not {SCHEMA_VERSION})",
                    hint="Upgrade nursery-sup, or move that file away to start without what it remembers.",
                )
            yield database

    def _load(self) -> None:
        import sqlite3

        try:
            with self._open() as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise ValueError("its pages are inconsistent")
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    rows = database.execute("SELECT kind, name, value FROM remembered ORDER BY position")
                    for kind, name, value in rows:
                        self._values[kind][name] = json.loads(value)
        except (sqlite3.Error, ValueError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR")
            ):
                message = f"cannot read {self._path}: {error}"
                raise DaemonError(
                    message, hint="Check its permissions, and that no program locks it."
                ) from error
            self._values.clear()
            self._set_aside(error)

    def _set_aside(self, cause: Exception) -> None:
        aside = self._path
        if self._durable:
            aside += f".damaged-{time.time_ns()}"
            for suffix in ("-wal", "-shm", ""):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(self._path + suffix, aside + suffix)
        logger.warning(
            "what was added at run time is damaged (%s), and is left out. It is kept as %s", cause, aside
        )

    def _write(self, edits: Edits) -> None:
        import sqlite3

        try:
            if not os.path.exists(self._path):
                # It may hold secrets. And if it was deleted under us, memory has all that it had.
                os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT, 0o600))
                kept = {
                    (kind, name): value
                    for kind, group in [*self._values.items()]
                    for name, value in group.items()
                }
                edits = {**kept, **edits}
            with self._open() as database:
                database.execute("PRAGMA journal_mode = WAL")
                database.execute("PRAGMA synchronous = FULL")
                database.execute("BEGIN IMMEDIATE")
                database.execute(_CREATE)
                database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
                for key, value in edits.items():
                    database.execute(*((_DROP, key) if value is None else (_PUT, (*key, json.dumps(value)))))
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise DaemonError(
                f"nothing was changed, because it could not be stored in {self._path}: {error}",
                hint="Check the disk's free space and the folder's permissions.",
            ) from error
