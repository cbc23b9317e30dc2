-- A history as schema version 1 stores it. Every later version must open it whole.
PRAGMA application_id = 1314084168;
PRAGMA user_version = 1;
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
CREATE INDEX logs_by_time ON logs (time);
INSERT INTO runs VALUES (1, 1798200000, 'web', 1.5, 4321, 'crashed', 'its supervisor started',
    'exited with code 3', 3, NULL, NULL, NULL, 'last words');
INSERT INTO events VALUES (1, 1798200000, 'web', 'crashed', 'web exited with code 3', '{"code": 3}');
INSERT INTO usage VALUES (1, 1798199999, 'web', 12.5, 30000000, 7, 1);
INSERT INTO logs VALUES (1, 1798199999.5, 'web', 'stdout', 'last words');
