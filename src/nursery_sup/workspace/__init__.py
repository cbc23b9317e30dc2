"""Tools that work on a project's folder: files, git, ruff, snippets and tests. They know of no protocol."""
