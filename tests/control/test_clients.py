"""Our own two clients."""

import subprocess
import sys

import pytest
import trio
from control.channel import app, free_port

from nursery_sup import ChildNotFound, ControlSpec, ProcessSpec, SupervisorSpec, open_tree
from nursery_sup.control import Client, ControlError, Disconnected, Unauthorized, Unreachable, connect


def lines_until(stream, last):
    lines = []
    for item in stream:
        lines += item["lines"]
        if lines and lines[-1]["text"].endswith(last):
            return lines


def test_the_sync_client_loads_neither_trio_nor_attrs(serve):
    serve()
    code = (
        "import sys; from nursery_sup.control import Client;"
        "print(Client('app.sock').status().name, {'trio', 'attrs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "app set()\n"


def test_the_sync_client_raises_what_the_tree_raised(serve):
    serve()
    with Client("app.sock") as client:
        with pytest.raises(ChildNotFound, match='Did you mean "task"'):
            client.restart("tsak")
        good, bad = client.call_each("stop", [{"path": "task"}, {"path": "nosuch"}])
        assert (good["state"], type(bad)) == ("stopped", ChildNotFound)
        assert len(client.call_each("status", [{"path": "task"}] * 600)) == 600


@pytest.mark.parametrize(
    "address", ["localhost:9001", "http://localhost", "ws://a:b@localhost", "ws://localhost:x", ""]
)
def test_a_wrong_address_shows_the_right_forms(address):
    with pytest.raises(ControlError, match="ws://HOST:PORT"):
        Client(address)


def test_logs_follow_across_runs_and_resume_after_a_sequence_number(serve):
    tree = serve()
    with Client("app.sock", timeout=30) as client:
        stream = client.subscribe("open_logs")
        client.call("send_input", path="echo", data="one\n")
        [seen] = lines_until(stream, "one")
    tree.restart("echo")
    with Client("app.sock", timeout=30) as client:
        client.call("send_input", path="echo", data="two\n")
        later = lines_until(client.subscribe("open_logs", path="echo", since=seen["seq"]), "two")
    assert [line["text"] for line in later if "got" in line["text"]] == ["> got two"]


def test_following_a_group_includes_children_that_come_later(serve):
    tree = serve()
    with Client("app.sock", timeout=30) as client:
        stream = client.subscribe("open_logs")
        tree.add(ProcessSpec("late", "echo hello; sleep 100"))
        assert lines_until(stream, "hello")[-1]["path"] == "late"


def test_a_follower_of_a_flood_is_told_what_it_lost(serve):
    serve(SupervisorSpec("app", [ProcessSpec("flood", ["yes", "x" * 200])]))
    with Client("app.sock", timeout=30) as client:
        assert next(item for item in client.subscribe("open_logs") if item["lost"])["lost"]["flood"] > 0


async def test_the_async_client_is_shared_by_tasks(tmp_path):
    path = tmp_path / "app.sock"
    async with open_tree(app(), services=[ControlSpec(socket=path)]), connect(path) as client:
        async with client.subscribe("open_events", path="task") as events, trio.open_nursery() as nursery:
            nursery.start_soon(lambda: client.call("wait_stopped", path="task"))
            nursery.start_soon(client.stop, "task")
            assert [(await anext(events))["type"] for _ in range(2)] == ["stopping", "stopped"]
        with trio.move_on_after(0.05):
            await client.call("wait_stopped", path="echo")
        assert (await client.start("task")).state == "running"


async def test_the_async_clients_errors_come_out_bare():
    url = f"ws://127.0.0.1:{(port := free_port())}"
    with pytest.raises(Unreachable):
        await connect(url).__aenter__()
    async with open_tree(app(), services=[ControlSpec(port=port, token="sesame")]):
        with pytest.raises(Unauthorized):
            await connect(url, token="wrong").__aenter__()
        with pytest.raises(ChildNotFound):
            async with connect(url, token="sesame") as client:
                await client.status("nosuch")


def test_a_follower_is_told_why_the_connection_ends(serve):
    tree = serve()
    with Client("app.sock", timeout=30) as client:
        stream = client.subscribe("open_logs")
        tree.shutdown()
        with pytest.raises(Disconnected, match="the tree has stopped"):
            list(stream)
