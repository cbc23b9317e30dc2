"""`run`: its output, its signals, its terminal and its exit code."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from daemon.project import SLEEPERS, eventually, is_alive, read_until


def test_output_is_prefixed_and_the_shell_sees_its_own_variables(project):
    project.write("""
        children:
          - name: greeter
            command: 'for f in a b; do echo $f ${GREETING} $$; done; sleep 600'
            env: {GREETING: hi}
    """)
    run = project.spawn("run")
    output = read_until(run.stdout, "b hi")
    pid = project.pids()["greeter"]
    assert re.findall(r"greeter +\| (.*)", output) == [f"a hi {pid}", f"b hi {pid}"]
    run.terminate()
    assert "\x1b" not in output + run.communicate(timeout=30)[0]
    assert (run.returncode, is_alive(pid)) == (0, False)


def test_chosen_children_run_with_their_dependencies_only(project):
    project.write("""
        children:
          - {name: db, command: sleep 600}
          - {name: cache, command: sleep 600, autostart: false}
          - {name: other, command: sleep 600}
          - name: site
            depends_on: db
            children:
              - {name: web, command: sleep 600, depends_on: cache}
              - {name: admin, command: sleep 600}
    """)
    assert 'Did you mean "site/web"?' in project.run("run", "site/wbe", code=1)
    read_until(project.spawn("run", "nursery.yaml", "site/web").stdout, "the root is ready")
    assert [path for path, pid in project.pids().items() if pid] == ["db", "cache", "site/web"]


@pytest.mark.parametrize(("ending", "code"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_a_critical_child_ends_the_rest_and_gives_its_code(project, ending, code):
    project.write(f"""
        children:
          - {{name: side, command: 'echo $$ > side; exec sleep 600'}}
          - {{name: main, command: 'until [ -s side ]; do :; done; {ending}', critical: true, restart: never}}
    """)
    project.run("run", code=code)
    assert not is_alive(int(project.read("side")))


def test_every_line_is_printed_before_the_exit(project):
    project.write(
        """
        auto_shutdown: any_significant
        children: [{name: n, command: seq 20000, restart: never, significant: true}]
    """
    )
    assert re.findall(r" n +\| (.*)", project.run("run")) == [str(n) for n in range(1, 20001)]


def test_an_output_that_nobody_reads_does_not_stall_restarts(project):
    project.write("children: [{name: flood, command: yes}, {name: a, command: sleep 600}]")
    run = project.spawn("run")
    read_until(run.stdout, "| y")
    project.run("signal", "a", "KILL")
    eventually(lambda: project.children()["a"]["restarts"])
    run.terminate()
    assert run.wait(30) == 0


def test_sighup_reloads_while_the_terminal_is_there_and_stops_once_it_is_gone(project):
    project.write(SLEEPERS)
    master, slave = os.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    run = project.spawn("run", under=[sys.executable, "-c", take_terminal], stdin=slave, stdout=slave)
    os.close(slave)
    with open(master, errors="replace") as terminal:
        read_until(terminal, "the root is ready")
        pids = project.pids().values()
        run.send_signal(signal.SIGHUP)
        read_until(terminal, "reloaded: nothing changed")
    assert run.wait(30) == 0
    assert not any(map(is_alive, pids))


def test_a_second_interrupt_forces_the_exit(project):
    project.write(
        """children: [{name: a, command: "trap '' TERM; echo set; sleep 600", stop_timeout: 600}]"""
    )
    run = project.spawn("run")
    read_until(run.stdout, "| set")
    pid = project.pids()["a"]
    run.send_signal(signal.SIGINT)
    read_until(run.stdout, "Ctrl-C again")
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130
    eventually(lambda: not is_alive(pid))


def test_as_pid_1_it_reaps_orphans_and_stops_on_sigterm(project):
    namespace = ["unshare", "-rpf", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("needs a pid namespace")
    project.write(SLEEPERS)
    # The shell leaves PID 1 a child that it did not start, as `docker exec` does.
    run = project.spawn("run", under=[*namespace, "sh", "-c", 'sleep 601 & exec "$@"', "sh"])
    read_until(run.stdout, "the root is ready")
    [init] = psutil.Process(run.pid).children()
    [orphan] = [child for child in init.children() if child.cmdline() == ["sleep", "601"]]
    orphan.kill()
    eventually(lambda: not orphan.is_running())
    init.terminate()
    assert "a stopped because" in run.communicate(timeout=30)[0]
    assert run.returncode == 0


@pytest.mark.parametrize("how", ["down", "sigterm"])
def test_clients_are_told_why_the_daemon_ends(project, how):
    project.write("""
        children:
          - {name: talk, command: 'echo hello; sleep 600'}
          - {name: never, command: 'echo begun; sleep 600', ready: {log: xyz}, autostart: false}
    """)
    run = project.spawn("run")
    read_until(run.stdout, "the root is ready")
    follower, events, caller = (
        project.spawn("logs", "-f"),
        project.spawn("events", "-f"),
        project.spawn("start", "never"),
    )
    read_until(follower.stdout, "begun")
    read_until(events.stdout, "never is starting")
    project.run("down") if how == "down" else run.terminate()
    assert run.wait(30) == 0
    for client in (follower, events, caller):
        assert re.search("has stopped|is stopping", client.communicate(timeout=30)[1])
        assert client.returncode != 0


def test_a_daemons_log_is_rotated_when_it_is_full(project):
    project.up("children: [{name: a, command: cat}]")
    [log] = project.home.glob("**/daemon.log")
    with log.open("ab") as file:
        file.truncate(10_000_001)
    project.run("restart", "a")
    eventually(lambda: log.with_suffix(".log.1").exists() and log.exists())
    assert log.stat().st_size < 10_000_000 < log.with_suffix(".log.1").stat().st_size
