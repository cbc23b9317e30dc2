"""What the tests of workers share: specs over `handlers.py`, and a host for it to call."""

import math
from pathlib import Path

import trio

from nursery_sup import PoolSpec, SupervisionError, SupervisorSpec, WorkerSpec

HERE = Path(__file__).parent


def worker(name="w", target="handlers", **options):
    return WorkerSpec(name, target, **{"cwd": HERE} | options)


def pool(replicas=2, **options):
    return PoolSpec("p", "handlers", cwd=HERE, replicas=replicas, **options)


def root(*children, **options):
    return SupervisorSpec("app", children, **{"restart_limit": None} | options)


async def outcome(fn, *args, **options):
    try:
        return await fn(*args, **options)
    except SupervisionError as error:
        return error


class Host:
    """`heard` gives each note of a worker, and the pid of each that is held until `release`."""

    def __init__(self):
        self._tell, self._heard = trio.open_memory_channel(math.inf)
        self.heard = self._heard.receive
        self._released = trio.Event()
        self.release = self._released.set
        self.functions = {"note": self._tell.send_nowait, "hold": self._hold, "add": lambda a, b: a + b}
        self.outcomes = []

    async def _hold(self, pid):
        self._tell.send_nowait(pid)
        await self._released.wait()

    async def collect(self, fn, *args):
        self.outcomes.append(await outcome(fn, *args))
