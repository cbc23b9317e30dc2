"""A key-value service on TCP: one shared pool of SQLite connections, one supervised task per client.

    python examples/tcp_service.py 7070 /tmp/store.db
    printf 'set colour blue\\nget colour\\n' | nc -N 127.0.0.1 7070

A client that sends nonsense crashes only its own task. If the pool ends, all that hold it go with it.
"""

import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing

import trio

from nursery_sup import StartFailed, SupervisorSpec, TaskSpec, ValueOf, current_tree, main

MAX_LINE = 4096


class Pool:
    def __init__(self, connections: list[sqlite3.Connection]) -> None:
        self._idle = connections
        self._free = trio.CapacityLimiter(len(connections))

    async def query(self, sql: str, *values: str) -> list[tuple[str]]:
        async with self._free:
            connection = self._idle.pop()
            try:
                return await trio.to_thread.run_sync(lambda: connection.execute(sql, values).fetchall())
            finally:
                self._idle.append(connection)


async def hold_pool(file: str, task_status: trio.TaskStatus[Pool]) -> None:
    with ExitStack() as stack:
        connections = [sqlite3.connect(file, isolation_level=None, check_same_thread=False) for _ in range(4)]
        pool = Pool([stack.enter_context(closing(each)) for each in connections])
        await pool.query("CREATE TABLE IF NOT EXISTS store (key TEXT PRIMARY KEY, value TEXT)")
        task_status.started(pool)
        await trio.sleep_forever()


async def lines(stream: trio.SocketStream) -> AsyncIterator[str]:
    rest = b""
    async for chunk in stream:
        *whole, rest = (rest + chunk).split(b"\n")
        if len(rest) > MAX_LINE:
            raise ValueError("line too long")
        for line in whole:
            yield line.decode().strip()


async def converse(stream: trio.SocketStream, pool: Pool) -> None:
    async with stream:
        async for line in lines(stream):
            match line.split(maxsplit=2):
                case ["set", key, value]:
                    await pool.query("INSERT OR REPLACE INTO store VALUES (?, ?)", key, value)
                    answer = "ok"
                case ["get", key]:
                    rows = await pool.query("SELECT value FROM store WHERE key = ?", key)
                    answer = rows[0][0] if rows else "nothing"
                case _:
                    raise ValueError(f"unknown request {line!r}")
            await stream.send_all(f"{answer}\n".encode())


async def accept(port: int, task_status: trio.TaskStatus[None]) -> None:
    [listener] = await trio.open_tcp_listeners(port, host="127.0.0.1")
    async with listener:
        print("listening on port", listener.socket.getsockname()[1], flush=True)
        task_status.started()
        while True:
            stream = await listener.accept()
            client = TaskSpec("client", converse, stream, ValueOf("pool"), restart="temporary")
            try:
                await current_tree().add(client, parent="clients", unique=True)
            except StartFailed:  # There are too many clients already.
                await stream.aclose()


def service(port: int, file: str) -> SupervisorSpec:
    return SupervisorSpec(
        "store",
        [
            TaskSpec("pool", hold_pool, file, ready="task_status"),
            SupervisorSpec("clients", max_children=1000, order="parallel"),
            TaskSpec("listener", accept, port, ready="task_status"),
        ],
        strategy="rest_for_one",
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(service(int(sys.argv[1]), sys.argv[2]))
