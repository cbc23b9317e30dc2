"""The supervision tree. Its public names are imported from `nursery_sup`.

This file stays empty so that `errors`, `status` and `render` load without Trio.
"""
