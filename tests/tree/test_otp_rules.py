"""One named test, or a few, for each of OTP's rules."""

import pytest
import trio
from lab import root, settle, states

import nursery_sup as ns
from nursery_sup import RestartLimit, SupervisorSpec, open_tree


async def test_children_start_in_listed_order_each_ready_before_the_next_and_stop_in_reverse(
    lab, autojump_clock
):
    spec = root(
        lab.task("a", start_time=2, stop_time=0), lab.task("b", start_time=1), lab.task("c", stop_time=1)
    )
    async with open_tree(spec):
        assert (lab.take(), trio.current_time()) == (["start a", "start b", "start c"], 3)
    assert lab.take() == ["stop c", "stop b", "stop a"]


async def test_an_added_child_goes_last_and_a_restarted_one_keeps_its_place(lab, autojump_clock):
    async with open_tree(root(*lab.tasks("ab"))) as tree:
        await tree.add(lab.task("c"))
        await lab.crash("a")
    assert lab.take() == ["stop c", "stop b", "stop a"]


@pytest.mark.parametrize("restart", ["permanent", "transient", "temporary", "never"])
async def test_a_failed_first_start_unwinds_and_is_not_retried(lab, autojump_clock, restart):
    spec = root(*lab.tasks("ab"), lab.task("c", fail_starts=[1], restart=restart), lab.task("d"))
    with pytest.raises(ns.StartFailed, match="c crashed with OSError: cannot start") as caught:
        async with open_tree(spec):
            pytest.fail("the block must not run")
    assert lab.take() == ["start a", "start b", "fail c", "stop b", "stop a"]
    assert isinstance(caught.value.__cause__, OSError)


@pytest.mark.parametrize(
    ("restart", "after_finish", "after_crash"),
    [
        ("permanent", "running", "running"),
        ("transient", "stopped", "running"),
        ("temporary", None, None),
        ("never", "stopped", "failed"),
    ],
)
async def test_the_restart_type_decides_what_follows_an_end(
    lab, autojump_clock, restart, after_finish, after_crash
):
    async with open_tree(root(*lab.tasks("ab", restart=restart))) as tree:
        await lab.finish("a")
        await lab.crash("b")
        assert (states(tree).get("a"), states(tree).get("b")) == (after_finish, after_crash)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("one_for_one", ["start b"]),
        ("rest_for_one", ["stop d", "stop c", "start b", "start c", "start d"]),
        ("one_for_all", ["stop d", "stop c", "stop a", "start a", "start b", "start c", "start d"]),
    ],
)
async def test_the_strategy_decides_who_restarts_and_it_costs_one_unit(
    lab, autojump_clock, strategy, expected
):
    async with open_tree(root(*lab.tasks("abcd"), strategy=strategy)) as tree:
        assert await lab.crash("b") == expected
        assert tree.status().limit_used == 1


async def test_a_restart_revives_finished_and_stopped_siblings_but_not_temporary_never_or_manual_ones(
    lab, autojump_clock
):
    spec = root(
        lab.task("crashes"),
        lab.task("finished", restart="transient"),
        lab.task("stopped"),
        lab.task("temporary", restart="temporary"),
        lab.task("never", restart="never"),
        lab.task("idle", autostart=False),
        lab.task("started", autostart=False),
        strategy="one_for_all",
    )
    async with open_tree(spec) as tree:
        await lab.finish("finished")
        await tree.stop("stopped")
        await tree.start("started")
        await lab.crash("crashes")
        running = dict.fromkeys(["crashes", "finished", "stopped", "started"], "running")
        assert states(tree) == running | {"never": "stopped", "idle": "stopped"}


async def test_an_end_without_a_restart_touches_no_sibling(lab, autojump_clock):
    spec = root(lab.task("a"), lab.task("b", restart="temporary"), lab.task("c"), strategy="one_for_all")
    async with open_tree(spec):
        assert await lab.crash("b") == []


async def test_one_restart_too_many_makes_the_root_give_up_with_the_childs_error_as_cause(
    lab, autojump_clock
):
    last = ValueError("third")
    with pytest.raises(ns.SupervisorGaveUp, match="limit of 2 restarts in 5 s") as caught:
        async with open_tree(root(*lab.tasks("ab"), restart_limit=RestartLimit(2, within=5))):
            await lab.crash("a")
            await lab.crash("a")
            await lab.crash("a", last)
            pytest.fail("the block must be cancelled")
    assert caught.value.__cause__ is last
    assert lab.take() == ["stop b"]


async def test_restarts_outside_the_window_are_forgotten(lab, autojump_clock):
    async with open_tree(root(lab.task("a"), restart_limit=RestartLimit(1, within=5))) as tree:
        for _ in range(5):
            await lab.crash("a")
            await trio.sleep(5.1)
        assert (tree.status("a").restarts, tree.status().limit_used) == (5, 0)


async def test_a_failed_start_in_a_restart_is_a_new_restart_by_the_child_that_failed(lab, autojump_clock):
    spec = root(lab.task("a"), lab.task("b", fail_starts=[2]), lab.task("c"), strategy="rest_for_one")
    async with open_tree(spec) as tree:
        assert await lab.crash("a") == ["stop c", "stop b", "start a", "fail b", "start b", "start c"]
        assert tree.status().limit_used == 2


@pytest.mark.parametrize(("restart", "state"), [("permanent", "running"), ("transient", "failed")])
async def test_a_supervisor_that_gives_up_has_ended_normally_for_its_parent(
    lab, autojump_clock, restart, state
):
    inner = SupervisorSpec("s", [lab.task("a")], restart_limit=RestartLimit(0, within=5), restart=restart)
    async with open_tree(root(inner)) as tree:
        await lab.crash("s/a")
        assert tree.status("s").state == state
        assert "gave up" in tree.status("s").last_exit.error


async def test_a_supervisor_starts_again_with_the_children_of_its_spec_and_an_unspent_limit(
    lab, autojump_clock
):
    async with open_tree(root(SupervisorSpec("s", lab.tasks("abc")))) as tree:
        await lab.crash("s/a")
        await tree.stop("s/b")
        await tree.remove("s/c")
        await tree.add(lab.task("d"), parent="s")
        await tree.restart("s")
        assert states(tree, "s") == dict.fromkeys(["s/a", "s/b", "s/c"], "running")
        assert tree.status("s").limit_used == 0


@pytest.mark.parametrize(("auto_shutdown", "ends"), [("any_significant", 1), ("all_significant", 2)])
async def test_significant_children_end_the_block_quietly(lab, autojump_clock, auto_shutdown, ends):
    jobs = lab.tasks("ab", restart="transient", significant=True)
    finished = 0
    async with open_tree(root(*jobs, lab.task("c"), auto_shutdown=auto_shutdown)):
        for name in "ab":
            finished += 1
            await lab.finish(name)
        pytest.fail("the block must be cancelled")
    assert (finished, lab.log[0]) == (ends, "stop c")


async def test_stopping_a_significant_child_by_hand_shuts_nothing_down(lab, autojump_clock):
    spec = root(lab.task("a", restart="transient", significant=True), auto_shutdown="any_significant")
    async with open_tree(spec) as tree:
        await tree.stop("a")
        await settle()
    assert tree.status().reason == "the tree is stopping"


async def test_calls_touch_no_sibling_and_spend_nothing(lab, autojump_clock):
    spec = root(*lab.tasks("abc"), strategy="one_for_all", restart_limit=RestartLimit(0, within=5))
    async with open_tree(spec) as tree:
        lab.take()
        for call in (tree.stop, tree.start, tree.start, tree.restart, tree.remove):
            await call("b")
        assert lab.take() == ["stop b", "start b", "stop b", "start b", "stop b"]


async def test_a_start_by_hand_that_fails_is_not_retried_and_an_added_child_is_dropped(lab, autojump_clock):
    async with open_tree(root(lab.task("a", fail_starts=[2]))) as tree:
        with pytest.raises(ns.StartFailed):
            await tree.restart("a")
        with pytest.raises(ns.StartFailed):
            await tree.add(lab.task("b", fail_starts=[1]))
        await trio.sleep(100)
        assert states(tree) == {"a": "failed"}
