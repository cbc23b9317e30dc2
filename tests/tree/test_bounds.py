"""What a tree refuses, and how much it keeps."""

import pytest
import trio
from lab import root

from nursery_sup import ChildNotFound, SpecError, TaskSpec, open_tree


async def test_too_many_replicas_are_refused_in_a_spec_and_when_scaling(lab):
    assert TaskSpec("a", trio.sleep_forever, replicas=100_000).replicas == 100_000
    with pytest.raises(SpecError, match="replicas"):
        TaskSpec("a", trio.sleep_forever, replicas=100_001)
    async with open_tree(root(lab.task("a", replicas=1))) as tree:
        with pytest.raises(SpecError, match="cannot scale"):
            await tree.scale("a", 100_001)


async def test_only_the_last_hundred_dropped_children_are_known(lab, autojump_clock):
    async with open_tree(root()) as tree:
        for number in range(101):
            await tree.add(lab.task(f"t{number}"))
            await tree.remove(f"t{number}")
        assert tree.why("t1").startswith("t1 ")
        with pytest.raises(ChildNotFound):
            tree.why("t0")


async def test_only_the_last_thousand_events_can_be_had_again(lab, autojump_clock):
    async with open_tree(root(lab.task("a", replicas=600))) as tree, tree.open_events(since=0) as events:
        lost, *kept = iter(events.receive_nowait, None)
    assert (lost.type, lost.count, len(kept)) == ("lost", kept[0].seq - 1, 1000)
