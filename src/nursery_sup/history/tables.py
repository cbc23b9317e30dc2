"""The tables of a history. Times are seconds since the epoch."""

from typing import Final

from .database import Schema

#: The columns of each table, besides its `id`.
COLUMNS: Final = {
    "runs": (
        *("time", "path", "duration", "pid", "outcome", "cause", "reason"),
        *("code", "signal", "error", "traceback", "output"),
    ),
    "events": ("time", "path", "type", "sentence", "fields"),
    "usage": ("time", "path", "cpu_percent", "memory", "descriptors", "threads"),
    "logs": ("time", "path", "stream", "text"),
}

_VERSION_1 = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, path TEXT NOT NULL, duration REAL NOT NULL, pid INTEGER,
    outcome TEXT NOT NULL, cause TEXT NOT NULL, reason TEXT NOT NULL,
    code INTEGER, signal INTEGER, error TEXT, traceback TEXT, output TEXT NOT NULL
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, path TEXT NOT NULL,
    type TEXT NOT NULL, sentence TEXT NOT NULL, fields TEXT NOT NULL
);
CREATE TABLE usage (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, path TEXT NOT NULL,
    cpu_percent REAL NOT NULL, memory INTEGER NOT NULL, descriptors INTEGER NOT NULL, threads INTEGER NOT NULL
);
CREATE TABLE logs (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, path TEXT NOT NULL, stream TEXT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX runs_by_path ON runs (path, time);
CREATE INDEX runs_by_time ON runs (time);
CREATE INDEX events_by_path ON events (path, time);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX usage_by_path ON usage (path, time);
CREATE INDEX usage_by_time ON usage (time);
CREATE INDEX logs_by_path ON logs (path, time);
CREATE INDEX logs_by_time ON logs (time)
"""

HISTORY = Schema("a nursery-sup history", int.from_bytes(b"NSUH"), [_VERSION_1])
