"""A kind of child that a user adds, with public names only."""

from contextlib import asynccontextmanager

import attrs
import pytest
from lab import root

import nursery_sup as ns


class Ticked(ns.Event):
    type = "ticked"

    def __init__(self, count):
        self.count = count


@attrs.frozen
class CounterSpec(ns.ChildSpec):
    kind = "counter"
    capabilities = frozenset({"count"})
    log: list

    async def run(self, context):
        log = self.log

        @asynccontextmanager
        async def connect():
            log.append("open")
            yield "connection"
            log.append("close")

        class Tally(list):
            def close(self):
                log.append(f"{context.path} ran {len(self)} times")

        tally = context.keep("tally", Tally)
        tally.append(await context.shared("connection", connect))
        context.offer("count", len(tally))
        context.describe(pid=7, replica=context.replica)
        context.emit(Ticked(len(tally)))
        context.ready()
        await context.wait_stop_requested()
        return ns.Exit(code=0, ok=True)


async def test_a_users_kind_of_child_has_status_events_capabilities_and_resources():
    log = []
    async with ns.open_tree(root(CounterSpec("c", log, replicas=2, stop_timeout=1))) as tree:
        async with tree.open_events() as events:
            status = await tree.restart("c/1")
            ticked = await anext(event async for event in events if event.type == "ticked")
        assert (status.kind, status.pid, status.details) == ("counter", 7, {"replica": 1})
        assert (ticked.to_dict()["count"], tree.capability("c/1", "count")) == (2, 2)
        await tree.stop("c/1")
        with pytest.raises(ns.NotSupported, match="only while it runs"):
            tree.capability("c/1", "count")
        with pytest.raises(ns.NotSupported, match="is a counter, which does not offer logs"):
            tree.logs("c/0")
    assert log == ["open", "c/0 ran 1 times", "c/1 ran 2 times", "close"]
