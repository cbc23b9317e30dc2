-- A daemon's state as schema version 1 stores it. Every later version must open it whole.
PRAGMA application_id = 1314084179;
PRAGMA user_version = 1;
CREATE TABLE remembered (
    position INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
    UNIQUE (kind, name)
);
INSERT INTO remembered VALUES (1, 'policy', 'careful', '{"restart": "transient", "initial": "5", "max_retries": "10"}');
INSERT INTO remembered VALUES (2, 'child', 'extra', '{"spec": {"name": "extra", "command": ["sleep", "601"],
    "cwd": "/", "policy": "careful", "env": {"PATH": "/usr/bin:/bin", "GREETING": "h\u00e9llo"}}, "folder": "/"}');
INSERT INTO remembered VALUES (3, 'assignment', 'a', '"conservative"');
INSERT INTO remembered VALUES (4, 'child', 'report', '{"spec": {"name": "report", "command": "true", "cwd": "/",
    "schedule": {"cron": "30 8 * * mon-fri", "timezone": "UTC"}, "env": {"PATH": "/usr/bin:/bin"}}, "folder": "/"}');
INSERT INTO remembered VALUES (5, 'schedule', 'report', '{"times": "30 8 * * mon-fri (UTC)",
    "origin": 1798211390.2785265, "disabled": true, "through": 1798211390.2785265}');
