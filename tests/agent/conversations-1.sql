-- Conversations as schema version 1 stores them. Every later version must open them whole.
PRAGMA application_id = 1314079047;
PRAGMA user_version = 1;
CREATE TABLE conversations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, root BLOB NOT NULL, options TEXT NOT NULL
);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, conversation INTEGER NOT NULL, time REAL NOT NULL,
    kind TEXT NOT NULL, text TEXT NOT NULL, data TEXT NOT NULL
);
CREATE INDEX entries_of_a_conversation ON entries (conversation, id);
INSERT INTO conversations VALUES
    (6, CAST('/srv/shop' AS BLOB), '{"preset": "diagnose"}'),
    (7, CAST('/srv/café' AS BLOB), '{"model": ["coder"], "check": ["make"], "max_steps": 9, "timeout": 60.0}');
INSERT INTO entries VALUES
    (1, 6, 1798000000, 'task', 'Find out why "web" fails, and propose a fix.', '{"always_check": true}'),
    (2, 6, 1798000000, 'evidence', 'web exited with code 1', '{}'),
    (3, 6, 1798000001, 'end', 'it was interrupted', '{"outcome": "interrupted"}'),
    (4, 7, 1798000100, 'task', 'Add the fix.', '{"always_check": true}'),
    (5, 7, 1798000101, 'plan', 'The plan: 1. Add it', '{}'),
    (6, 7, 1798000102, 'mistake', 'Your reply was empty.', '{}'),
    (7, 7, 1798000103, 'reply', 'It is there.', '{"calls": []}'),
    (8, 7, 1798000104, 'failure', 'The fix is missing.', '{"checks": ["make"]}'),
    (9, 7, 1798000105, 'reply', '', '{"calls": [
        {"name": "nothing", "arguments": {}, "problem": "its arguments were not a JSON object"},
        {"name": "notes__append", "arguments": {"text": "one"}, "problem": ""},
        {"name": "notes__append", "arguments": {"text": "fix"}, "problem": ""}]}'),
    (10, 7, 1798000106, 'result', 'That did not work.', '{"name": "nothing", "ok": false, "mistake": true}'),
    (11, 7, 1798000107, 'begun', '', '{}');
