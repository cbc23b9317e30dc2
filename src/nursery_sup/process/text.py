"""Small text files, as editors and other programs really save them."""

from __future__ import annotations

import codecs
import errno
import os
import stat

MOST_BYTES = 2 * 1024 * 1024
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str) -> str:
    """The text without its byte order mark, with "\\n" ending each line. Raises OSError.

    Bytes that are not UTF-8 are kept as surrogates, so they reach a child's environment unchanged.
    """
    # Without O_NONBLOCK, a FIFO in the file's place would stop the whole tree.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "it is a pipe, which cannot be read at each start")
        data = file.read(MOST_BYTES + 1) or b""
    if len(data) > MOST_BYTES:
        raise OSError(errno.EFBIG, "it is larger than 2 MiB")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    text = data.decode(encoding, "replace") if encoding else data.decode("utf-8-sig", "surrogateescape")
    return text.removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_pid(path: str) -> int | None:
    """The pid on the first line that is not blank, or None if the file holds none yet."""
    try:
        words = read_text(path).split(maxsplit=1)
    except OSError:
        return None
    return int(words[0]) if words and words[0].isdecimal() and len(words[0]) < 10 else None
