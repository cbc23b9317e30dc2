"""Telling our own lack of descriptors from the fault of a child or a file."""

import errno
import os
from contextlib import ExitStack


def lacks_descriptors(wanted: int = 4) -> bool:
    """Whether this process cannot open that many more files now."""
    try:
        with ExitStack() as held:
            for _ in range(wanted):
                held.enter_context(open(os.devnull, "rb", buffering=0))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return False
