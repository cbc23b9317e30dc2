"""The commands in a real terminal of 80 columns."""

import shlex
import shutil
import subprocess
import sys

import pytest
from daemon.project import COMMAND, eventually

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


class Screen:
    def __init__(self, project):
        self._project = project
        self.tmux("-u", "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh")

    def tmux(self, *words):
        env = {name: value for name, value in self._project.env.items() if name != "NO_COLOR"}
        command = ["tmux", "-S", "tmux.sock", *words]
        return subprocess.check_output(command, cwd=self._project.folder, env=env, encoding="utf-8")

    def run(self, words, before=""):
        self.tmux(
            "send-keys", f"clear; PYTHONUTF8=1 {before} {shlex.join(COMMAND)} {words}; echo code=$?", "Enter"
        )

    def wait_for(self, text):
        """Return the screen, with its colours, once it shows `text`."""
        eventually(lambda: text in self.tmux("capture-pane", "-p"))
        return self.tmux("capture-pane", "-pe")


@pytest.fixture
def screen(project):
    screen = Screen(project)
    yield screen
    screen.tmux("kill-server")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_status_draws_the_tree_one_child_to_a_line(project, screen, no_color):
    project.up(
        f"children: [{{name: '[red]x', children: [{{name: {'long' * 30}, command: 'true', ready: exit}}]}}]"
    )
    screen.run("status", f"NO_COLOR={no_color}")
    lines = screen.wait_for("code=0").splitlines()
    assert "└─ [red]x" in lines[2]
    assert "stopped" in lines[3]
    assert "code=0" in lines[4]
    assert ("\x1b[32m" in lines[1]) == (not no_color)


def test_a_childs_output_keeps_its_colours_but_cannot_control_the_terminal(project, screen):
    project.write(r"printf '\033]0;title\007 \033[35mend\n'; sleep 600", "rude.sh")
    project.write("children: [{name: rude, command: sh rude.sh}]")
    screen.run("run")
    assert r"\x1b]0;title\x07 " + "\x1b[35mend" in screen.wait_for("\\x07 end")
    screen.tmux("send-keys", "C-c")
    screen.wait_for("rude stopped because")


def test_top_redraws_across_an_upgrade_until_q(project, screen):
    project.up()
    screen.run("top --interval 0.1")
    screen.wait_for("2 running")
    project.run("upgrade")
    project.run("stop", "a")
    screen.wait_for("1 stopped")
    screen.tmux("send-keys", "q")
    assert "MEMORY" not in screen.wait_for("code=0")


def test_attach_shows_the_prompt_and_ctrl_c_only_detaches(project, screen):
    project.up(f'children: [{{name: repl, command: ["{sys.executable}", -q], pty: true}}]')
    before = project.pids()
    screen.run("attach repl")
    screen.wait_for(">>>")
    screen.tmux("send-keys", "6 * 7000", "Enter")
    screen.wait_for("42000")
    screen.tmux("send-keys", "C-c")
    screen.wait_for("code=0")
    assert project.pids() == before
