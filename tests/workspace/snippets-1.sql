-- Snippets as schema version 1 stores them. Every later version must open them whole.
PRAGMA application_id = 1314083662;
PRAGMA user_version = 1;
CREATE TABLE snippets (
    name TEXT PRIMARY KEY, code TEXT NOT NULL, language TEXT NOT NULL, description TEXT NOT NULL,
    saved REAL NOT NULL
);
INSERT INTO snippets VALUES ('greet', 'print(''héllo'')', 'python', 'Says hello', 1767225600.0);
