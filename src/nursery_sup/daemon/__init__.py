"""A tree run from a file: its place on disk, its lock, what it remembers, reload and upgrade.

This file stays empty so that `site` and `launch`, which clients use, load without Trio.
"""
