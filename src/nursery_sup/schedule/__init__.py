"""Running a child at set times."""

from .spec import Schedule

__all__ = ["Schedule"]
