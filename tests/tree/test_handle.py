"""Opening a tree, steering it, and leaving it."""

import dataclasses
import gc
import weakref
from functools import partial

import pytest
import trio
from lab import root, settle, states

import nursery_sup as ns
from nursery_sup import Backoff, RestartLimit, SupervisorSpec, TaskSpec, open_tree


@pytest.mark.parametrize(
    "error", [ValueError(), ExceptionGroup("", [OSError()]), SystemExit(2), KeyboardInterrupt()]
)
async def test_an_exception_from_the_block_comes_out_as_it_went_in(lab, autojump_clock, error):
    with pytest.raises(type(error)) as caught:
        async with open_tree(root(*lab.tasks("ab"))):
            raise error
    assert caught.value is error
    assert lab.log[2:] == ["stop b", "stop a"]


async def test_cancellation_stops_children_one_by_one_in_reverse(lab, autojump_clock):
    with trio.move_on_after(1) as scope:
        async with open_tree(root(*lab.tasks("abc", stop_time=1))):
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert (lab.log[3:], trio.current_time()) == (["stop c", "stop b", "stop a"], 4)


async def test_run_tree_gives_its_handle_to_nursery_start_and_ends_with_the_root(lab, autojump_clock):
    async with trio.open_nursery() as nursery:
        tree = await nursery.start(ns.run_tree, root(lab.task("a")))
        await tree.restart("")
        assert len(nursery.child_tasks) == 1
        await tree.stop("")
    with pytest.raises(ns.TreeClosed):
        await tree.start("a")
    assert tree.status("a").state == "stopped"


async def test_a_call_in_flight_ends_with_the_tree(lab, autojump_clock):
    async def call(tree):
        with pytest.raises(ns.TreeClosed):
            await tree.start("a")

    async with (
        trio.open_nursery() as nursery,
        open_tree(root(lab.task("a", start_time=9, autostart=False))) as tree,
    ):
        nursery.start_soon(call, tree)
        await settle()


async def test_cancelling_a_call_abandons_the_wait_and_not_the_operation(lab, autojump_clock):
    async with open_tree(root(lab.task("a", start_time=2, stop_time=2))) as tree:
        lab.take()
        with trio.move_on_after(1):
            await tree.restart("a")
        await trio.sleep(10)
        assert lab.take() == ["stop a", "start a"]


async def test_starting_a_child_starts_the_supervisors_above_it(lab, autojump_clock):
    inner = SupervisorSpec("s", [lab.task("a"), lab.task("b", autostart=False)], autostart=False)
    async with open_tree(root(inner)) as tree:
        await tree.start("s/b")
        assert lab.take() == ["start s/a", "start s/b"]


async def test_a_critical_child_that_fails_for_good_stops_the_tree_with_its_code(lab, autojump_clock):
    vital = lab.task("vital", critical=True, backoff=Backoff(0, max_retries=1))
    with pytest.raises(ns.SupervisorGaveUp, match='critical child "s/vital"') as caught:
        async with open_tree(root(lab.task("side"), SupervisorSpec("s", [vital]))):
            assert await lab.crash("s/vital", SystemExit(7)) == ["start s/vital"]
            await lab.crash("s/vital", SystemExit(7))
    assert (caught.value.exit_code, lab.take()) == (7, ["stop side"])


async def test_services_surround_the_tree_and_stay_out_of_status_and_apply(lab, autojump_clock):
    async with open_tree(root(lab.task("a")), services=[lab.task("s")]) as tree:
        assert await tree.apply(root(lab.task("a"))) == ns.Changes()
        assert states(tree) == {"a": "running"}
    assert lab.take() == ["start @s", "start a", "stop a", "stop @s"]


async def test_a_service_that_cannot_start_fails_the_opening(lab, autojump_clock):
    with pytest.raises(ns.StartFailed, match="@s crashed"):
        await ns.run_tree(root(lab.task("a")), services=[lab.task("s", fail_starts=[1])])
    assert lab.take() == ["fail @s"]


async def test_what_a_service_stops_before_the_tree_starts_stays_stopped(lab, autojump_clock):
    async def hold(task_status):
        await ns.current_tree().stop("a")
        task_status.started()
        await trio.sleep_forever()

    async with open_tree(root(*lab.tasks("ab")), services=[TaskSpec("hold", hold, ready="task_status")]):
        assert lab.take() == ["start b"]


async def test_wrong_calls_name_the_subject_and_the_way_out(lab, autojump_clock):
    async with open_tree(root(SupervisorSpec("workers", [lab.task("mailer")], max_children=1))) as tree:
        for error, call, words in [
            (ns.ChildNotFound, partial(tree.stop, "worker"), 'Did you mean "workers"'),
            (ns.ChildNotFound, partial(tree.stop, "mailer"), 'Did you mean "workers/mailer"'),
            (ns.ChildExists, partial(tree.add, lab.task("workers")), "unique=True"),
            (ns.StartFailed, partial(tree.add, lab.task("b"), "workers"), "max_children=1"),
            (ns.NotSupported, partial(tree.add, lab.task("b"), "workers/mailer"), "not a supervisor"),
            (ns.SpecError, partial(tree.add, lab.task("b", depends_on="nope")), 'depends on "nope"'),
            (ns.NotSupported, partial(tree.scale, "workers", 2), "replicas=1"),
            (ns.NotSupported, partial(tree.remove, ""), "root"),
            (ns.NotSupported, partial(tree.signal, "workers/mailer", "HUP"), "is a task"),
        ]:
            with pytest.raises(error, match=words):
                await call()


async def test_unique_children_come_and_go_without_being_kept(autojump_clock):
    class Connection:
        pass

    async def serve(connection):
        await trio.sleep(1)

    references = []
    async with open_tree(root()) as tree:
        for _ in range(300):
            references.append(weakref.ref(connection := Connection()))
            await tree.add(TaskSpec("c", serve, connection, restart="temporary"), unique=True)
        assert len(tree.status().children) == 300
        await trio.sleep(2)
        gc.collect()
        assert tree.status().children == ()
        assert sum(each() is not None for each in references) <= 101


async def test_a_dropped_child_can_still_be_asked_about(lab, autojump_clock):
    async with open_tree(root()) as tree:
        await tree.add(lab.task("a", restart="temporary"))
        await lab.crash("a")
        assert (await tree.wait_stopped("a")).state == "failed"
        assert "ConnectionError" in tree.why("a")
        with pytest.raises(ns.ChildNotFound, match="dropped because it crashed"):
            tree.status("a")


async def test_status_is_frozen_and_survives_json(lab, autojump_clock):
    async with open_tree(root(lab.task("a"))) as tree:
        await lab.crash("a")
        status = tree.status()
    data = status.to_dict()
    assert ns.ChildStatus.from_dict(data).to_dict() == data
    assert data["children"][0]["last_exit"]["time"].endswith("Z")
    with pytest.raises(dataclasses.FrozenInstanceError):
        status.state = "stopped"


async def test_replicas_are_numbered_restart_alone_and_spend_their_supervisors_limit(lab, autojump_clock):
    spec = root(lab.task("web", replicas=1), lab.task("b", depends_on="web"), strategy="one_for_all")
    async with open_tree(spec) as tree:
        assert lab.take() == ["start web/0", "start b"]
        await tree.scale("web", 3)
        assert lab.take() == ["start web/1", "start web/2"]
        assert await lab.crash("web/1") == ["start web/1"]
        assert tree.status().limit_used == 1
        await tree.scale("web", 1)
        assert lab.take() == ["stop web/2", "stop web/1"]
        assert (await tree.scale("web", 0)).children == ()


async def test_a_replica_in_a_crash_loop_makes_its_supervisor_give_up(lab, autojump_clock):
    with pytest.raises(ns.SupervisorGaveUp, match="web/1 crashed"):
        async with open_tree(root(lab.task("web", replicas=2), restart_limit=RestartLimit(0, within=1))):
            await lab.crash("web/1")


async def test_a_rolling_restart_has_each_new_run_ready_before_the_old_one_stops(lab, autojump_clock):
    async with open_tree(root(lab.task("web", replicas=2, start_time=1, stop_time=1))) as tree:
        lab.take()
        await tree.restart("web", rolling=True)
        assert lab.take() == ["start web/0", "stop web/0", "start web/1", "stop web/1"]


async def test_a_rolling_restart_that_fails_leaves_the_old_runs_serving(lab, autojump_clock):
    async with open_tree(root(lab.task("web", replicas=2, fail_starts=[2]))) as tree:
        lab.take()
        with pytest.raises(ns.StartFailed, match="the old one goes on"):
            await tree.restart("web", rolling=True)
        assert (lab.take(), set(states(tree).values())) == (["fail web/0"], {"running"})


async def test_a_resumed_tree_goes_on_where_an_earlier_one_was(lab, autojump_clock):
    migrations = []

    async def migrate():
        migrations.append(1)

    spec = root(
        TaskSpec("migrate", migrate, ready="exit"),
        lab.task("db"),
        lab.task("web", replicas=1, depends_on=["migrate", "db"]),
        lab.task("manual", autostart=False),
        lab.task("once", restart="temporary"),
        lab.task("broken", restart="never"),
    )
    async with open_tree(spec) as tree:
        await tree.scale("web", 2)
        await tree.start("manual")
        await lab.crash("web/1")
        await lab.finish("once")
        await lab.crash("broken")
        await tree.stop("db")
        before, expected = ns.ChildStatus.from_dict(tree.status().to_dict()), states(tree)

    async def resume():
        ns.current_tree().resume(before)
        await trio.sleep_forever()

    async with open_tree(spec, services=[TaskSpec("resume", resume)]) as tree:
        assert (states(tree), migrations, tree.status("web/1").restarts) == (expected, [1], 1)
        assert "ConnectionError" in tree.why("broken")
        with pytest.raises(ns.NotSupported):
            tree.resume(before)


async def test_rolling_restarts_that_overlap_take_turns(lab, autojump_clock):
    async with open_tree(root(lab.task("web", start_time=1))) as tree, trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(partial(tree.restart, "web", rolling=True))
    assert lab.take() == ["start web", *["start web", "stop web"] * 2, "stop web"]
