import json
import plistlib
import shutil
import socket
import subprocess

import pytest
from daemon.project import SLEEPERS, eventually

ODD_FILE = "a b 'c' \"d\" 5%i $HOME ${X} \\ é\nz/nursery.yaml"

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


def verify(unit, **env):
    command = [shutil.which("systemd-analyze"), "verify", "--recursive-errors=no", unit]
    ended = subprocess.run(command, capture_output=True, text=True, env=env)
    return ended.stdout + ended.stderr


@needs_systemd
@pytest.mark.parametrize("flags", [[], ["--user"], ["--run-as", "www-data"]])
def test_systemd_has_nothing_to_say_about_an_installed_unit(project, tmp_path, flags):
    file = project.write(SLEEPERS, ODD_FILE)
    project.run("export", "systemd", file, "--name", "My Shop", "--install-dir", tmp_path / "units", *flags)
    [link] = tmp_path.glob("units/*.target.wants/my-shop.service")
    assert link.resolve() == tmp_path / "units/my-shop.service"
    assert {"Type=notify", "Delegate=yes", "WatchdogSec=30"} < set(link.read_text().split("\n"))
    assert verify(link.resolve()) == ""


@needs_systemd
def test_systemd_reads_odd_text_back_as_it_was(project):
    file = project.write(SLEEPERS, ODD_FILE)
    path = '/a b/5%i/$x/"q"\\'
    unit = project.write(project.run("export", "systemd", file, env={"PATH": path}), "shop.service")
    dump = verify(unit, SYSTEMD_LOG_LEVEL="debug")
    assert f"Environment: PATH={path}\n" in dump
    # The dump quotes as a shell does, and shows "$$", which becomes "$" only when the command is run.
    assert r"""a b 'c' \"d\" 5%i \$\$HOME \$\${X} \\ é\nz/nursery.yaml""" in dump


def test_an_install_replaces_only_its_own_file(project, tmp_path):
    project.write(SLEEPERS)
    for _ in range(2):
        project.run("export", "systemd", "--install-dir", tmp_path)
    (tmp_path / "app.service").write_text("mine")
    assert "not written by nursery-sup" in project.run("export", "systemd", "--install-dir", tmp_path, code=1)
    assert (tmp_path / "app.service").read_text() == "mine"


def test_the_daemon_says_ready_alive_and_stopping_and_keeps_the_socket_to_itself(project, tmp_path):
    project.write("""
        children:
          - name: slow
            command: env > env.txt; until test -e go; do sleep 0.05; done; echo up; sleep 600
            ready: {log: up}
    """)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}"[:100])
        manager.settimeout(30)
        daemon = project.spawn("run", env={"NOTIFY_SOCKET": f"@{tmp_path}"[:100], "WATCHDOG_USEC": "300000"})
        assert [manager.recv(999) for _ in range(4)] == [b"WATCHDOG=1"] * 4
        news = (message for message in iter(lambda: manager.recv(999), None) if message != b"WATCHDOG=1")
        project.write("", "go")
        assert next(news) == b"READY=1\nSTATUS=started"
        daemon.terminate()
        assert next(news) == b"STOPPING=1"
    assert daemon.wait(30) == 0
    assert "NOTIFY_SOCKET" not in project.read("env.txt")


def test_the_plist_parses_and_its_command_runs_the_tree(project, tmp_path):
    file = project.write("children: [{name: a, command: touch ran, critical: true, ready: exit}]", ODD_FILE)
    project.run("export", "launchd", file, "--name", "shop", "--install-dir", tmp_path)
    job = plistlib.loads((tmp_path / "nursery-sup.shop.plist").read_bytes())
    assert (job["RunAtLoad"], job["KeepAlive"]) == (True, {"SuccessfulExit": False})
    with subprocess.Popen(job["ProgramArguments"], cwd="/", env=job["EnvironmentVariables"]) as daemon:
        try:
            eventually((file.parent / "ran").exists)
        finally:
            daemon.terminate()


def test_a_dockerfile_runs_the_tree_and_checks_its_health(project):
    file = project.write("children: [{name: a, command: 'a ${KEY}', ready: {tcp: 80}}]", 'a "$b" 5%\n.yaml')
    project.write("", ".env")
    text = project.run("export", "dockerfile", file)
    lines = dict(line.split(" ", 1) for line in text.splitlines())
    assert json.loads(lines["ENTRYPOINT"]) == ["nursery-sup", "run", f"/app/{file.name}"]
    assert json.loads(lines["HEALTHCHECK"].partition("CMD ")[2])[:3] == ["nursery-sup", "status", "--check"]
    assert lines["EXPOSE"] == "80"
    assert "give the container KEY" in text
    assert ".dockerignore" in text
