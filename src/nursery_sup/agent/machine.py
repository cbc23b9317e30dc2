"""What this machine can carry: the defaults for the model, its context size and its threads."""

import contextlib
import math
import os
from typing import NamedTuple

import psutil

_GIB = 2**30
# Largest first, with the memory that each needs beside a desktop. All of them have native tool calls.
_MODELS = (("qwen3-coder:30b", 30), ("gpt-oss:20b", 22), ("qwen3:8b", 14), ("qwen3:4b", 7), ("qwen3:1.7b", 0))
_CONTEXT_SIZES = ((32768, 30), (16384, 14), (8192, 0))


class Machine(NamedTuple):
    """Physical cores and bytes of memory."""

    cores: int
    memory: int

    @classmethod
    def here(cls, cgroup: str = "/sys/fs/cgroup") -> "Machine":
        """This machine, or the part of it that the CPU affinity and a container's limits leave."""
        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
        memory = psutil.virtual_memory().total
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        # Without a limit these files say "max", which is no number.
        with contextlib.suppress(OSError, ValueError), open(f"{cgroup}/memory.max") as source:
            memory = min(memory, int(source.read()))
        with contextlib.suppress(OSError, ValueError), open(f"{cgroup}/cpu.max") as source:
            quota, period = map(int, source.read().split())
            cores = min(cores, math.ceil(quota / period))
        return cls(cores, memory)

    @property
    def models(self) -> tuple[str, ...]:
        """The best model that fits, then the smaller ones as fallbacks."""
        return tuple(name for name, needed in _MODELS if self.memory >= needed * _GIB)

    @property
    def context_size(self) -> int:
        return next(size for size, needed in _CONTEXT_SIZES if self.memory >= needed * _GIB)
