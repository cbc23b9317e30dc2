import pytest
import trio
from lab import root, settle, states

import nursery_sup as ns
from nursery_sup import Backoff, RestartLimit, SupervisorSpec, TaskSpec, ValueOf, open_tree

FORGIVING = {"order": "parallel", "start_failure": "retry", "restart_limit": None}


@pytest.mark.parametrize("delay", [None, 1])
async def test_a_failed_migration_keeps_its_dependent_from_running_and_why_names_it(
    lab, autojump_clock, delay
):
    tries = 0

    async def migrate():
        nonlocal tries
        tries += 1
        if delay:
            await trio.sleep(delay)
        raise SystemExit(1)

    spec = root(
        TaskSpec("migrate", migrate, ready="exit"), lab.task("web", depends_on=["migrate"]), **FORGIVING
    )
    async with open_tree(spec) as tree:
        await trio.sleep(100)
        assert (tries, lab.take(), states(tree)) == (4, [], {"migrate": "failed", "web": "pending"})
        assert tree.why("web").startswith("web is pending because it depends on migrate")
        with pytest.raises(ns.StartFailed, match="migrate exited with code 1"):
            await tree.start("web")


async def test_a_dependent_starts_when_a_migration_has_finished_and_gets_its_value(lab, autojump_clock):
    async def migrate():
        await trio.sleep(100)
        return "v42"

    spec = root(
        TaskSpec("migrate", migrate, ready="exit"), lab.task("web", ValueOf("migrate")), order="parallel"
    )
    async with open_tree(spec) as tree:
        assert (lab.take(), trio.current_time()) == (["start web v42"], 100)
        assert await lab.crash("web") == ["start web v42"]
        assert tree.status("migrate").state == "stopped"


async def test_a_dependent_waits_through_retries(lab, autojump_clock):
    db = lab.task("db", fail_starts=[1], backoff=Backoff(2))
    async with open_tree(root(lab.task("web", depends_on=["db"]), db, **FORGIVING)):
        assert lab.take() == ["fail db", "start db", "start web"]


async def test_a_blocked_dependent_starts_once_its_dependency_is_mended(lab, autojump_clock):
    db = lab.task("db", fail_starts=[1], restart="never")
    async with open_tree(root(db, lab.task("web", depends_on=["db"]), **FORGIVING)) as tree:
        await tree.start("db")
        assert (await tree.wait_ready("web")).state == "running"


async def test_pending_dependents_go_to_stopped_without_a_run(lab, autojump_clock):
    spec = root(
        lab.task("a", start_time=30),
        lab.task("b", depends_on=["a"]),
        lab.task("c", depends_on=["b"]),
        order="parallel",
    )
    trees = []

    async def grab():
        trees.append(ns.current_tree())
        await trio.sleep_forever()

    with trio.move_on_after(1):
        await ns.run_tree(spec, services=[TaskSpec("grab", grab)])
    assert (set(states(trees[0]).values()), dict(lab.attempts)) == ({"stopped"}, {"a": 1})
    assert trio.current_time() == 1


async def test_in_parallel_no_dependency_is_stopped_until_all_dependents_are_gone(lab, autojump_clock):
    needs = ["db", "cache"]
    nested = SupervisorSpec("s", [lab.task("jobs", depends_on=needs, stop_time=1)])
    async with open_tree(
        root(lab.task("api", depends_on=needs), nested, *lab.tasks(needs), order="parallel")
    ):
        lab.take()
    assert lab.log[:2] == ["stop api", "stop s/jobs"]


async def test_in_parallel_children_start_together_and_stop_together(lab, autojump_clock):
    async with open_tree(root(*lab.tasks("abc", start_time=3, stop_time=3), order="parallel")):
        assert trio.current_time() == 3
    assert trio.current_time() == 6


async def test_start_brings_up_dependencies_first(lab, autojump_clock):
    spec = root(lab.task("queue", autostart=False), lab.task("report", autostart=False, depends_on="queue"))
    async with open_tree(spec) as tree:
        await tree.start("report")
        assert lab.take() == ["start queue", "start report"]


async def test_the_first_start_brings_up_a_dependency_without_autostart(lab, autojump_clock):
    async with open_tree(root(lab.task("queue", autostart=False), lab.task("report", depends_on="queue"))):
        assert lab.take() == ["start queue", "start report"]


async def test_a_restart_waits_for_a_dependency_that_was_stopped_by_hand_and_says_so(
    lab, autojump_clock, caplog
):
    inner = SupervisorSpec("s", [lab.task("web", depends_on=["db"])], restart_limit=RestartLimit(0, within=1))
    async with open_tree(root(lab.task("db"), inner)) as tree:
        await tree.stop("db")
        assert await lab.crash("s/web") == []
        assert "s/web cannot start because it depends on db, which is stopped" in caplog.messages
        await tree.start("db")
        await settle()
        assert lab.take() == ["start db", "start s/web"]


@pytest.mark.parametrize("declared", [True, False])
async def test_a_start_ends_at_once_when_the_sibling_it_waits_on_fails_for_good(autojump_clock, declared):
    error = ConnectionError("gone")

    async def db():
        await trio.sleep(1)
        raise error

    async def web(task_status):
        await trio.sleep_forever()

    spec = root(
        TaskSpec("db", db, restart="temporary"),
        TaskSpec("web", web, ready="task_status", depends_on=["db"] * declared),
    )
    with pytest.raises(ns.StartFailed, match="db crashed with ConnectionError") as caught:
        await ns.run_tree(spec)
    assert caught.value.__cause__ is error
    assert trio.current_time() < 1.1


async def test_consumers_restart_around_every_new_run_at_no_cost_to_the_limit(lab, autojump_clock):
    inner = SupervisorSpec("s", [lab.task("b", ValueOf("db"), stop_time=1)], restart_limit=RestartLimit(0, 1))
    spec = root(lab.task("db"), lab.task("a", ValueOf("db")), inner, restart_limit=RestartLimit(1, within=99))
    async with open_tree(spec) as tree:
        lab.take()
        await tree.restart("db")
        await settle()
        assert lab.log[:4] == ["stop a", "stop s/b", "stop db", "start db"]
        assert sorted(lab.log[4:]) == ["start a db#2", "start s/b db#2"]
        assert await lab.crash("db") == ["stop a"]
        await trio.sleep(2)
        assert lab.log[:2] == ["stop s/b", "start db"]
        assert sorted(lab.log[2:]) == ["start a db#3", "start s/b db#3"]


async def test_consumers_never_hold_the_value_of_a_stopped_child(lab, autojump_clock):
    async with open_tree(root(lab.task("db"), lab.task("a", ValueOf("db")))) as tree:
        await tree.add(lab.task("connection", ValueOf("db"), restart="temporary"))
        await tree.stop("db")
        assert states(tree) == {"db": "stopped", "a": "pending"}
        await tree.start("db")
        await tree.wait_ready("a")
        assert lab.log[-1] == "start a db#2"


async def test_runs_that_came_to_depend_on_each_other_can_still_stop(lab, autojump_clock):
    async with open_tree(root(lab.task("a"), lab.task("b", depends_on=["a"]), order="parallel")) as tree:
        await tree.apply(root(lab.task("a", depends_on=["b"]), lab.task("b"), order="parallel"))
        await tree.restart("a")
        lab.take()
    assert sorted(lab.take()) == ["stop a", "stop b"]


async def test_a_chain_of_2000_dependencies_needs_no_recursion(lab, autojump_clock):
    chain = [lab.task(f"t{i}", depends_on=[f"t{i - 1}"] if i else [], autostart=False) for i in range(2000)]
    async with open_tree(root(*reversed(chain), order="parallel")) as tree:
        await tree.start("t1999")
        assert lab.take() == [f"start t{i}" for i in range(2000)]
    assert lab.take() == [f"stop t{i}" for i in reversed(range(2000))]
