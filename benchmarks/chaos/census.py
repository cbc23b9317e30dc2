"""Every process in our pid namespace, read from /proc and not from the daemon."""

import contextlib
import os
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    state: str
    words: list[str]

    @property
    def is_spawner(self):
        return any(word.endswith("spawner/__main__.py") for word in self.words)

    def __str__(self):
        return f"pid {self.pid} ({self.state}) of {self.parent}: {' '.join(self.words)[-150:]}"


def pids():
    """All but the namespace's init and ourselves."""
    return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if pid not in (1, os.getpid())]


def look_at(pid):
    place = f"/proc/{pid}"
    with (
        contextlib.suppress(OSError),
        open(f"{place}/stat", "rb") as stat,
        open(f"{place}/cmdline", "rb") as line,
    ):
        name, _, rest = os.fsdecode(stat.read()).partition("(")[2].rpartition(")")
        state, parent = rest.split()[:2]
        return Process(pid, int(parent), state, os.fsdecode(line.read()).split("\0")[:-1] or [name])
    return None


def everyone():
    return {each.pid: each for each in map(look_at, pids()) if each}


def weigh(pid):
    """Its own memory in MB, and how many descriptors and threads it has."""
    with open(f"/proc/{pid}/status") as status:
        fields = dict(line.split(":", 1) for line in status)
    memory = int(fields["RssAnon"].split()[0]) * 1024 / 1e6
    return memory, len(os.listdir(f"/proc/{pid}/fd")), int(fields["Threads"])
