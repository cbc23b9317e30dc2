import logging
import os
import signal
from datetime import UTC, datetime

import psutil
import pytest
import trio
from daemon.conftest import project  # noqa: F401
from daemon.project import is_alive
from worker.bench import HERE, root, worker

import nursery_sup as ns
from nursery_sup import open_tree
from nursery_sup.control import Client
from nursery_sup.worker.records import parse_line


@pytest.mark.parametrize(
    ("call", "limits", "cause"),
    [
        (("die", "SIGKILL"), None, "was killed by SIGKILL, during die"),
        (("die", "exit"), None, "exited with code 3"),
        (("spin",), {"rlimits": {"cpu": 1}}, "rlimit cpu of 1 s"),
        (("forever",), {"run_time": 1.5}, "longer than its limit"),
    ],
)
async def test_a_call_fails_with_the_cause_of_death_and_the_next_waits_for_the_restart(
    call, limits, cause, host
):
    async with open_tree(root(worker(limits=limits, host=host.functions))) as tree:
        with pytest.raises(ns.WorkerDied, match=cause):
            await tree.call("w", *call)
        assert await tree.call("w", "echo", 1) == 1
        assert tree.status("w").restarts == 1


async def test_an_rlimit_on_memory_fails_the_call_that_passes_it():
    async with open_tree(root(worker(limits={"rlimits": {"as": 1_000_000_000}}))) as tree:
        with pytest.raises(ns.RemoteError, match="MemoryError"):
            await tree.call("w", "grow", 2_000_000_000)


async def test_only_an_idempotent_call_is_retried(tmp_path):
    async with open_tree(root(worker())) as tree:
        with pytest.raises(ns.WorkerDied):
            await tree.call("w", "die_once", str(tmp_path / "a"))
        assert await tree.call("w", "die_once", str(tmp_path / "b"), idempotent=True) == "survived"
        with pytest.raises(ns.WorkerDied):
            await tree.call("w", "die", "SIGKILL", idempotent=True, retries=1)
        assert (await tree.wait_ready("w")).restarts >= 3
    assert [(tmp_path / name).read_text() for name in "ab"] == ["x", "xx"]


async def test_a_call_does_not_wait_for_a_worker_that_will_not_come_back():
    async with open_tree(root(worker(restart="never"), worker("idle", autostart=False))) as tree:
        with pytest.raises(ns.WorkerDied):
            await tree.call("w", "die", "SIGKILL")
        with pytest.raises(ns.NotSupported, match="SIGKILL"):
            await tree.call("w", "echo")
        with pytest.raises(ns.NotSupported, match="is stopped"):
            await tree.call("idle", "echo")


async def test_a_call_waits_through_a_siblings_restart_and_a_rolling_one():
    async with open_tree(root(worker("a"), worker(), strategy="one_for_all")) as tree:
        first = await tree.call("w", "pid")
        await tree.crash("a")
        second = await tree.call("w", "pid")
        await tree.restart("w", rolling=True)
        assert len({first, second, await tree.call("w", "pid")}) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "absent:Thing"}, "cannot load absent:Thing: ModuleNotFoundError"),
        ({"target": "absent.py"}, "No such file"),
        ({"python": "/absent/python"}, "cannot find the program"),
        ({"program": "sleep 600", "start_timeout": 0.2}, "waiting for it to connect"),
    ],
)
async def test_a_failed_start_says_why(options, words):
    with pytest.raises(ns.StartFailed, match=words):
        async with open_tree(root(worker(**options))):
            pass


@pytest.mark.parametrize(
    ("text", "then_exit", "cause"),
    [
        ("\0\0\0\x64{", True, "sent a truncated frame: 1 of 100 bytes"),
        ("\0\0", True, "sent a truncated frame"),
        ("\x7f\0\0\0", False, "sent an oversized frame"),
        ("\0\0\0\3\xff{a", False, "sent a frame that is not JSON"),
        ("\0\0\0\2[]", False, "not a JSON object"),
        ("\0\0\0\2{}", False, "malformed frame"),
        ('\0\0\0\x18{"type":"result","id":0}', False, "a call that it does not have"),
    ],
)
async def test_a_bad_frame_ends_that_run_and_nothing_else(text, then_exit, cause):
    async with open_tree(root(worker(), worker("other"))) as tree:
        pid, other = tree.status("w").pid, tree.status("other").pid
        with pytest.raises(ns.WorkerDied, match=cause):
            await tree.call("w", "garble", text, then_exit)
        assert await tree.call("w", "pid") != pid and not psutil.pid_exists(pid)
        assert cause in tree.status("w").last_exit.error
        assert await tree.call("other", "pid") == other


async def test_heartbeats_find_a_frozen_worker_and_spare_a_busy_one(host):
    async with open_tree(root(worker(heartbeat=0.5, concurrency=1))) as tree:
        assert await tree.call("w", "hog_the_gil", 1.5) == "done"
        with pytest.raises(ns.WorkerDied, match="is frozen"):
            await tree.call("w", "sleep_with_the_gil")
        os.kill(await tree.call("w", "pid"), signal.SIGSTOP)
        with pytest.raises(ns.WorkerDied, match="is frozen"):
            await tree.call("w", "wait_for_gate")
        with pytest.raises(ns.CallTimedOut):
            await tree.call("w", "until_cancelled", timeout=1.5)


async def test_a_stop_lets_calls_finish(host):
    async with open_tree(root(worker(host=host.functions))) as tree:
        async with trio.open_nursery() as nursery:
            for value in (1, 2):
                nursery.start_soon(host.collect, tree.call, "w", "hold", value)
                await host.heard()
            nursery.start_soon(tree.stop, "w")
            await trio.testing.wait_all_tasks_blocked()
            assert tree.status("w").state == "stopping"
            host.release()
        assert (sorted(host.outcomes), tree.status("w").last_exit.code) == ([1, 2], 0)


async def test_a_stop_is_forced_at_its_timeout(host):
    async with open_tree(root(worker(host=host.functions, stop_timeout=0.2))) as tree:
        pid = tree.status("w").pid
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host.collect, tree.call, "w", "forever")
            await host.heard()
            assert (await tree.stop("w")).last_exit.signal == signal.SIGKILL
    assert "was being stopped, and was killed by SIGKILL" in str(host.outcomes[0])
    assert not psutil.pid_exists(pid)


async def test_records_and_plain_output_reach_logging(caplog):
    caplog.set_level(logging.INFO)
    async with open_tree(root(worker())) as tree:
        pid, spoken = tree.status("w").pid, await tree.call("w", "speak")
    warning, error = [each for each in caplog.records if each.name == "shop.cart"]
    assert (warning.levelname, warning.message, warning.user, warning.odd) == (
        "WARNING",
        "3 items",
        "ada",
        "{1}",
    )
    assert (warning.child, warning.process, warning.funcName) == ("w", pid, "speak")
    assert warning.created <= error.created <= spoken and "ZeroDivisionError" in error.exc_text
    _, parsed = [each for each in caplog.records if each.name == "nursery_sup.output.w"]
    assert (parsed.levelname, parsed.message) == ("ERROR", "the disk is full")
    assert parsed.created == datetime(2024, 3, 1, 10, tzinfo=UTC).timestamp()
    assert "WARNING shop.cart: 3 items" in tree.logs("w")


async def test_a_record_does_not_cut_a_printed_line_in_two(host):
    async with open_tree(root(worker(host=host.functions))) as tree, trio.open_nursery() as nursery:
        nursery.start_soon(tree.call, "w", "interject")
        await tree.follow_logs("w", 0, raw=True)
        host.release()
    assert sorted(tree.logs("w")) == ["WARNING root: between", "half a line"]


@pytest.mark.parametrize(
    ("line", "timed", "level", "text"),
    [
        ("2024-03-01 10:00:00,123 - WARNING - low", True, 30, "low"),
        ("[debug] x", False, 10, "x"),
        ("Error rates are fine", False, 20, "Error rates are fine"),
        ("2024-13-01 10:00:00 odd", False, 20, "2024-13-01 10:00:00 odd"),
    ],
)
def test_a_line_is_parsed_for_its_time_and_level(line, timed, level, text):
    moment, *rest = parse_line(line)
    assert (moment is not None, *rest) == (timed, level, text)


async def test_a_flood_is_bounded_and_its_drops_are_counted(caplog):
    async with open_tree(root(worker(log_rate=50))) as tree:
        await tree.call("w", "flood", 5000)
        dropped = tree.status("w").details["metrics"]["logs_dropped"]
    assert dropped > 0 and dropped + sum(each.name == "flood" for each in caplog.records) == 5000


def test_a_file_declares_workers_and_an_upgrade_replaces_them(project):  # noqa: F811
    project.up(
        f"""
        children:
          - {{name: w, worker: "handlers:Counter", args: [5], cwd: {HERE}, recycle_memory: 1GB}}
          - {{name: p, pool: handlers, replicas: 2, cwd: {HERE}, circuit: {{failures: 2}}}}
          - {{name: plain, command: sleep 600}}
        control: {{socket: c.sock}}
        """
    )
    assert project.data("check")["children"][1]["pool"] == "handlers"
    before = project.pids()
    project.run("upgrade")
    with Client(str(project.folder / "c.sock")) as client:
        assert client.call("call", path="w", method="add") == 6
        assert client.call("call", path="p", method="pid") not in before.values()
    assert [path for path, pid in before.items() if pid and is_alive(pid)] == ["plain"]
    project.run("down")


async def test_a_worker_with_too_many_calls_to_the_host_unanswered_is_ended(host):
    frame = "\0\0\0\x50" + '{"type":"call","id":1,"method":"hold","args":[0],"kwargs":{}}'.ljust(0x50)
    async with open_tree(root(worker(host=host.functions))) as tree:
        with pytest.raises(ns.WorkerDied, match="more than 256 calls"):
            await tree.call("w", "garble", frame * 257, False)
