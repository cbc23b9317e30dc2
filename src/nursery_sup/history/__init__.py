"""What a tree remembers and tells: a record in SQLite, and alerts.

This file stays empty so that `reading` loads without Trio.
"""
