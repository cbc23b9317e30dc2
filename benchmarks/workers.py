"""A small call's round trip and a pool's throughput, beside `ProcessPoolExecutor` in the same run.

    python benchmarks/workers.py

They take turns for five rounds, each with warm workers, and the medians are printed.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor

ROUNDS, TRIPS, CALLS, WORKERS, CALLERS = 5, 2000, 10_000, 2, 64


def add(a, b):
    return a + b


def executor():
    with ProcessPoolExecutor(1) as one:
        trips = []
        for number in range(TRIPS):
            began = time.perf_counter()
            assert one.submit(add, number, 1).result() == number + 1
            trips.append(time.perf_counter() - began)
    with ProcessPoolExecutor(WORKERS) as pool:
        list(pool.map(add, range(100), range(100)))
        began = time.perf_counter()
        futures = [pool.submit(add, number, 1) for number in range(CALLS)]
        assert all(future.result() == number + 1 for number, future in enumerate(futures))
        return statistics.median(trips), CALLS / (time.perf_counter() - began)


def ours(concurrency):
    import trio

    from nursery_sup import PoolSpec, SupervisorSpec, WorkerSpec, open_tree

    async def caller(tree, numbers):
        for number in numbers:
            assert await tree.call("pool", "add", number, 1) == number + 1

    async def measure():
        one = WorkerSpec("one", __file__, concurrency=concurrency)
        pool = PoolSpec("pool", __file__, replicas=WORKERS, concurrency=concurrency)
        async with open_tree(SupervisorSpec("app", [one, pool])) as tree:
            trips = []
            for number in range(TRIPS):
                began = time.perf_counter()
                assert await tree.call("one", "add", number, 1) == number + 1
                trips.append(time.perf_counter() - began)
            await caller(tree, range(100))
            began, numbers = time.perf_counter(), iter(range(CALLS))
            async with trio.open_nursery() as nursery:
                for _ in range(CALLERS):
                    nursery.start_soon(caller, tree, numbers)
            return statistics.median(trips), CALLS / (time.perf_counter() - began)

    return trio.run(measure)


if __name__ == "__main__":
    rounds = [(ours(1), ours(16), executor()) for _ in range(ROUNDS)]
    names = "concurrency=1", "concurrency=16", "ProcessPoolExecutor"
    for name, results in zip(names, zip(*rounds, strict=True), strict=True):
        trip, rate = map(statistics.median, zip(*results, strict=True))
        print(f"{name:20} round trip {trip * 1e6:5.0f} µs   {WORKERS} workers {rate:7,.0f} calls/s")
