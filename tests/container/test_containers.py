import json
import os
import shutil
import signal

import psutil
import pytest
from daemon.project import eventually, is_alive, read_until

from nursery_sup import CommandProbe, LogProbe, SpecError, StartFailed, SupervisorSpec, open_tree
from nursery_sup.container.spec import ContainerSpec

POLITE = ["sh", "-c", "trap 'echo bye; exit' TERM; echo hello; sleep 600 & wait"]


def tree_of(podman, **options):
    return open_tree(SupervisorSpec("app", [ContainerSpec(**podman.child(**options))]))


def inspect(podman):
    [name] = podman.names()
    return json.loads(podman("inspect", name))[0]


async def test_a_container_has_its_volume_variables_limits_probe_and_logs(podman, tmp_path):
    odd = "a 'b' \"c\" 5% $HOME\nd"
    script = 'printf %s "$1|$ODD|$HOME" > /data/seen; touch /up; echo hello; sleep 600'
    options = {"env": {"ODD": odd, "HOME": "/h"}, "volumes": [".:/data"], "cpus": 0.5, "memory": "64MiB"}
    ready = CommandProbe("test -e /up")
    command = ["sh", "-c", script, "sh", odd]
    async with tree_of(
        podman, command=command, cwd=tmp_path, ready=ready, stop_timeout=0.1, **options
    ) as tree:
        assert (tmp_path / "seen").read_text() == f"{odd}|{odd}|/h"
        found = inspect(podman)
        assert (found["HostConfig"]["Memory"], found["HostConfig"]["NanoCpus"]) == (64 * 2**20, 5 * 10**8)
        assert tree.status("box").details["container"] == found["Name"]
        assert not any("ODD=" in word for word in psutil.Process(tree.status("box").pid).cmdline())
        assert (await tree.follow_logs("box", 0)).lines[0] == "hello"
    # As PID 1 with no handler it ignored the stop signal.
    assert podman.names() == []
    assert not is_alive(found["State"]["Pid"])


async def test_a_killed_client_is_replaced_and_a_stop_reaches_the_program(podman):
    async with tree_of(podman, command=POLITE, ready=LogProbe("hello")) as tree, tree.open_events() as events:
        old = inspect(podman)
        os.kill(tree.status("box").pid, signal.SIGKILL)
        while not tree.status("box").restarts:
            await events.receive()
        await tree.wait_ready("box")
        assert inspect(podman)["Name"] != old["Name"]
        assert not is_alive(old["State"]["Pid"])
        await tree.stop("box")
        assert "bye" in tree.logs("box")
        assert podman.names() == []


async def test_one_that_ends_at_once_has_still_started(podman):
    async with tree_of(podman, command="sh -c true", restart="transient") as tree:
        assert (await tree.wait_stopped("box")).last_exit.code == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": "echo oops; exit 3", "ready": "exit", "restart": "never"}, r"(?s)code 3.*oops"),
        ({"image": "localhost/nothing"}, "image not known"),
        ({"engine": "no-such-engine"}, "Install Podman or Docker"),
    ],
)
async def test_a_failure_explains_itself_and_leaves_nothing(podman, options, words):
    with pytest.raises(StartFailed, match=words):
        async with tree_of(podman, **options):
            pass
    assert podman.names() == []


def guards(daemon):
    return [each for each in psutil.Process(daemon).children() if "nursery-sup-guard" in each.cmdline()]


def test_killing_the_supervisor_removes_the_container(project, podman):
    project.up(json.dumps({"children": [podman.child(command=POLITE)]}))
    pid, [guard] = inspect(podman)["State"]["Pid"], guards(project.daemon)
    os.kill(project.daemon, signal.SIGKILL)
    eventually(lambda: not is_alive(guard.pid))
    assert podman.names() == []
    assert not is_alive(pid)


def test_what_a_killed_guard_leaves_goes_before_the_next_run_and_an_upgrade_doubles_nothing(project, podman):
    project.up(json.dumps({"children": [podman.child(command=POLITE)]}))
    [old], [guard], daemon = podman.names(), guards(project.daemon), project.daemon
    guard.kill()
    os.kill(daemon, signal.SIGKILL)
    eventually(lambda: not is_alive(daemon))
    assert podman.names() == [old]
    project.run("up")
    assert inspect(podman)["Name"] != old
    project.run("upgrade")
    assert inspect(podman)["State"]["Running"]
    project.run("down")
    assert podman.names() == []


@pytest.mark.parametrize(
    "options",
    [
        {"image": "--privileged"},
        {"ports": ["80:http"]},
        {"ports": [70000]},
        {"ports": [80], "replicas": 2},
        {"volumes": ["data"]},
        {"cpus": 0},
        {"memory": "lots"},
        {"options": ["--detach"]},
        {"stop_signal": "TREM"},
    ],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(SpecError, match='child "box"'):
        ContainerSpec(**{"name": "box", "image": "redis"} | options)


@pytest.mark.skipif(not (shutil.which("iptables") and shutil.which("ip")), reason="needs iptables and ip")
def test_a_port_is_published_on_loopback(project, podman):
    project.write("hello", "www/index.html")
    web = podman.child(command="httpd -f -p 80 -h /www", ports=["8080:80"], volumes=["./www:/www:ro"])
    web |= {"options": [word for word in podman.options if word != "--network=none"], "stop_timeout": 0.1}
    web |= {"ready": {"http": "http://127.0.0.1:8080/"}, "start_timeout": 20, "restart": "never"}
    project.write(json.dumps({"children": [web | {"critical": True}]}))
    # The bridge and its rules stay in a network of their own.
    daemon = project.spawn("run", under=["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"])
    read_until(daemon.stdout, "runs as pid")
    eventually(lambda: project.children()["box"]["state"] == "running")
    assert inspect(podman)["HostConfig"]["PortBindings"] == {
        "80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8080"}]
    }
    daemon.terminate()
    assert daemon.wait(30) == 0
    assert podman.names() == []
