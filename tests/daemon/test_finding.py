"""One daemon for each file, and commands that find it."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from daemon.project import SLEEPERS, eventually, is_alive, read_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs abstract sockets")


def test_racing_commands_make_one_daemon(project):
    project.write("children: [{name: a, command: 'echo $$ >> runs; exec sleep 600'}]")
    racers = [project.spawn(word) for word in ("up", "up", "status", "up")]
    codes = [racer.wait(60) for racer in racers]
    assert codes in ([0, 0, 0, 0], [0, 0, 3, 0])
    assert sum(" is up" in racer.stdout.read() for racer in racers) == 1
    assert project.read("runs").split() == [str(project.pids()["a"])]
    assert (project.state / "control.sock").exists()
    assert "already running as pid" in project.run("run", code=1)


@pytest.mark.parametrize("command", ["status", "stop a", "logs", "start a"])
def test_other_commands_never_start_a_daemon(project, command):
    project.write(SLEEPERS)
    assert "nursery-sup up" in project.run(*command.split(), code=3)
    assert not project.home.exists()


@linux_only
def test_a_daemon_whose_files_were_swept_is_reached_and_not_doubled(project):
    project.up()
    pids, daemon = project.pids(), project.daemon
    for command in ("status", "up"):
        shutil.rmtree(project.home)
        project.run(command)
        assert (project.pids(), project.daemon) == (pids, daemon)
        assert (project.state / "control.sock").exists()


def test_the_lock_dies_with_the_daemon_and_its_stale_socket_is_replaced(project):
    project.up()
    before = [project.daemon, *project.pids().values()]
    os.kill(project.daemon, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, before)))
    assert (project.state / "control.sock").exists()
    project.run("status", code=3)
    project.run("up")
    assert all(map(is_alive, project.pids().values()))


def test_a_home_too_long_for_a_socket_works(project):
    project.home = project.home / ("long" * 50)
    project.env["NURSERY_SUP_HOME"] = str(project.home)
    project.up()
    assert project.data("status", "--url", project.state / "control.sock")["state"] == "running"


def test_every_way_to_the_file_leads_to_the_same_daemon(project):
    project.up()
    pids, app = project.pids(), project.folder
    (app / "sub").mkdir()
    (app.parent / "link").symlink_to(app)
    for project.folder in (app / "sub", app.parent / "link"):
        assert "already up" in project.run("up")
    project.folder = app.parent
    assert project.data("-c", "app", "status", "a")["pid"] == pids["a"]
    assert [each["pid"] for each in project.data("daemons")] == [project.daemon]
    (app / "nursery.yaml").unlink()
    project.folder = app
    project.run("down")
    assert not is_alive(pids["a"])


def test_a_daemon_started_inside_a_link_follows_it_to_the_next_release(project):
    root = project.folder
    for release in "12":
        project.write(
            "children: [{name: a, command: 'pwd -P > here; exec sleep 600'}]", f"{release}/nursery.yaml"
        )
    (root / "current").symlink_to("1")
    project.folder = root / "current"
    project.run("up")
    (root / "current").unlink()
    (root / "current").symlink_to("2")
    shutil.rmtree(root / "1")
    project.run("restart", "a")
    assert eventually(lambda: project.read("here")) == f"{(root / '2').resolve()}\n"
    project.folder = root / "2"
    assert project.run("reload") == "nothing to change\n"


@linux_only
def test_run_supervises_on_a_read_only_state_folder_and_says_so_once(project):
    project.home.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o ro none "$0" && exec "$@"', str(project.home)]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    if os.geteuid():
        pytest.skip("inside a user namespace the daemon would be another user")
    project.write(SLEEPERS)
    run = project.spawn("run", under=mount)
    output = read_until(run.stdout, "the root is ready")
    project.run("start", "extra", "--", "sleep", "600")
    assert list(project.pids()) == ["a", "b", "extra"]
    run.terminate()
    assert (output + run.communicate(timeout=30)[0]).count("will not be remembered") == 1
    assert run.returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_file_in_a_shared_folder_is_not_picked_up(project):
    os.chown(project.write(SLEEPERS), 65534, -1)
    project.folder.chmod(0o1777)
    assert "no nursery.yaml" in project.run("up", code=5)
    project.run("check", "nursery.yaml")
