"""Running a child at set times."""
