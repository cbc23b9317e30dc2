class Timetable:
    """What a schedule steers its child through."""
