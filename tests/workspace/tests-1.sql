-- Test runs as schema version 1 stores them. Every later version must open them whole.
PRAGMA application_id = 1314083922;
PRAGMA user_version = 1;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, started REAL NOT NULL, seconds REAL, runner TEXT,
    mode TEXT NOT NULL, selection TEXT NOT NULL, outcome TEXT NOT NULL, exit_code INTEGER,
    reason TEXT NOT NULL DEFAULT '', output TEXT NOT NULL DEFAULT ''
);
CREATE TABLE results (
    run INTEGER NOT NULL, test TEXT NOT NULL, outcome TEXT NOT NULL, seconds REAL NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX results_by_run ON results (run, outcome);
INSERT INTO runs VALUES (
    7, 1767225600.0, 0.7, 'pytest', 'sandbox',
    '{"tests": [], "keyword": "add", "fail_fast": false, "last_failed": false, "image": null}',
    'failed', 1, '', '1 failed, 1 passed'
);
INSERT INTO results VALUES (7, 'test_a.py::test_add', 'failed', 0.01, 'assert -1 == 3');
INSERT INTO results VALUES (7, 'test_a.py::test_add_zero', 'passed', 0.001, '');
