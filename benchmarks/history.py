"""What the history costs a restart, how questions scale, and whether they hold the tree up.

Run: python benchmarks/history.py
"""

import logging
import os
import signal
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import trio

from nursery_sup import HistorySpec, ProcessSpec, SupervisorSpec, TaskSpec, open_tree, read_history
from nursery_sup.history.writing import Writer

ROUNDS = 7


async def process_restart(services: list[HistorySpec]) -> float:
    """Return the median milliseconds from a kill until the next run is ready."""
    spec = SupervisorSpec("root", [ProcessSpec("p", ["sleep", "600"])], restart_limit=None)
    times = []
    async with open_tree(spec, services=services) as tree, tree.open_events() as events:
        for _ in range(150):
            await trio.sleep(0.01)
            began = time.perf_counter()
            os.kill(tree.status("p").pid, signal.SIGKILL)
            while (await events.receive()).type != "ready":
                pass
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


async def task_restart(services: list[HistorySpec]) -> float:
    """Return the mean microseconds a restart of a task that crashes as fast as it can for 2 s."""

    async def crash() -> None:
        await trio.lowlevel.checkpoint()
        raise RuntimeError("planned")

    spec = SupervisorSpec("root", [TaskSpec("t", crash)], restart_limit=None)
    async with open_tree(spec, services=services) as tree:
        began = time.perf_counter()
        await trio.sleep(2)
        return (time.perf_counter() - began) / tree.status("t").restarts * 1e6


def fill(file: Path, rows: int) -> None:
    now = time.time()
    with closing(Writer(str(file), 1e9, 10**10)) as writer:
        for start in range(0, rows, 50_000):
            numbers = range(start, min(start + 50_000, rows))
            end = (1.0, 7, "crashed", "it started", "exited with code 1", 1, None, None, None, "")
            writer.write([("runs", (now - rows + i, f"child{i % 50}", *end)) for i in numbers])


def question_time(file: Path) -> float:
    began = time.perf_counter()
    assert len(read_history(file, "runs", "child7", limit=20)) == 20
    return (time.perf_counter() - began) * 1e3


async def longest_stall(file: Path, asking: bool) -> float:
    """Return the longest that a 1 ms sleep overran, in milliseconds, while every row is searched or not."""
    worst = 0.0

    async def tick() -> None:
        nonlocal worst
        while True:
            began = time.perf_counter()
            await trio.sleep(0.001)
            worst = max(worst, time.perf_counter() - began - 0.001)

    async with open_tree(SupervisorSpec("root"), services=[HistorySpec(file, max_size=10**10)]) as tree:
        await tree.service("history").flush()
        await tree.add(TaskSpec("tick", tick))
        with trio.move_on_after(3):
            while True:
                await (tree.service("history").read(grep="never") if asking else trio.sleep(1))
    return worst * 1e3


def main(folder: Path) -> None:
    logging.disable(logging.CRITICAL)
    for what, measure, unit in (("process", process_restart, "ms"), ("task", task_restart, "us")):
        pairs = [
            (trio.run(measure, [HistorySpec(folder / f"{what}{i}")]), trio.run(measure, []))
            for i in range(ROUNDS)
        ]
        on, off = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{what} restart: {on:.2f} {unit} with history, {off:.2f} {unit} without: {on / off:.2f} x",
            flush=True,
        )
    fill(small := folder / "small", 1000)
    fill(large := folder / "large", 1_000_000)
    pairs = [(question_time(large), question_time(small)) for _ in range(201)]
    many, few = map(statistics.median, zip(*pairs, strict=True))
    print(f"last 20 runs: {many:.2f} ms of 1,000,000 rows, {few:.2f} ms of 1,000: {many / few:.2f} x")
    busy, idle = (trio.run(longest_stall, large, asking) for asking in (True, False))
    print(f"longest stall: {busy:.1f} ms while 1,000,000 rows are searched, {idle:.1f} ms while idle")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
