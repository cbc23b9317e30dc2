"""The real command, with our real MCP server where the test is about its tools."""

import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from agent.desk import settings
from agent.scripted import last, piece, says, says_json, stall, uses
from daemon.project import eventually, is_alive, read_until

FIX = uses("notes__append", text="fix")
END = says("That is all.")
TEST = "from shapes import area\n\n\ndef test_area():\n    assert area(3, 4) == 12\n"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def quick(project, ollama):
    """The user's default preset has the notes server in place of ours."""
    (project.home / "agent").mkdir(parents=True)
    (project.home / "agent/default.json").write_text(json.dumps(settings(ollama.url)))


def test_code_is_written_linted_tested_and_repaired_though_our_tool_server_is_killed(project, ollama):
    def kill_the_tool_server(_):
        family = psutil.Process(agent.pid).children(recursive=True)
        [server] = [each for each in family if "mcp" in each.cmdline()]
        server.kill()

    project.write(TEST, "test_shapes.py")
    wrong = "import os\n\n\ndef area(width, height):\n    return width + height\n"
    ollama.script += [
        says_json(steps=["Write shapes.py"]),
        uses("edit_file", path="shapes.py", content=wrong),
        says("Done!"),
        [kill_the_tool_server, *uses("read_file", path="shapes.py")],
        uses("change_in_file", path="shapes.py", old_text="+", new_text="*"),
        uses("change_in_file", path="shapes.py", old_text="import os\n\n\n", new_text=""),
        says("Repaired."),
    ]
    agent = project.spawn("agent", "-y", "-m", "coder", "Write", "area().", env={"OLLAMA_HOST": ollama.url})
    out, err = agent.communicate(timeout=100)
    assert (agent.returncode, out) == (0, "Done!\nRepaired.\n"), err
    assert "F401" in ollama.told(3) and "assert 7 == 12" in ollama.told(3)
    assert "tools/workspace was killed by SIGKILL" in err
    assert err.endswith("Done: lint_code and run_tests passed.\n") and err.count("Done") == 1
    assert project.read("shapes.py") == "def area(width, height):\n    return width * height\n"


@pytest.mark.usefixtures("quick")
def test_without_approval_nothing_is_written_and_the_task_can_be_resumed_with_its_options(project, ollama):
    ollama.script += [FIX, END]
    error = project.run("agent", "--check", "grep fix notes.txt", input="\ufeffAdd\r\nit.\r\n", code=6)
    assert "notes__append needs approval" in error and "--resume 1" in error
    assert (project.read("notes.txt"), ollama.told(0)) == ("", "Add\nit.")
    assert project.data("agent", "--continue", "--yes") == {
        "outcome": "done",
        "message": "grep fix notes.txt passed",
        "hint": "",
        "diff": "",
        "conversation": 1,
        "steps": 2,
        "answer": "That is all.",
    }
    assert project.run("agent", "--list").splitlines()[1].split()[3] == "done"
    project.run("agent", "--forget", "1")
    assert project.data("agent", "--list") == []


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["Fix."], 1, "Not done: notes__verify still failed after 3 attempts"),
        (["Fix.", "--max-steps", "1"], 7, "limit of 1 step was"),
        (["Fix.", "-m", "absent"], 3, "ollama pull absent"),
        (["Fix.", "-p", "absent"], 5, 'no preset "absent"'),
        (["--resume", "9"], 1, "no conversation 9"),
        (["--forget", "9" * 30], 1, "no conversation 999"),
        (["--list", "Fix."], 2, "do not go together"),
        (["Fix.", "--timeout", "0"], 2, "more than 0"),
        ([], 2, "There is no task"),
    ],
)
def test_the_exit_code_says_what_went_wrong(project, ollama, words, code, said):
    ollama.script += [END] * 3
    assert said in project.run("agent", *words, code=code)


def test_a_piped_task_is_limited_in_size(project):
    assert "over 1 MB" in project.run("agent", input="x" * 1_000_001, code=2)
    assert "not text" in project.run("agent", input="\0\0\0\1", code=2)


def test_a_missing_extra_gives_the_install_command(project):
    code = "import sys; sys.modules['mcp'] = None; from nursery_sup.cli.root import main; main()"
    run = subprocess.run([sys.executable, "-c", code, "agent", "Hi."], env=project.env, capture_output=True)
    assert (run.returncode, b"pip install 'nursery-sup[agent]'" in run.stderr) == (1, True)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_in_mid_answer_leaves_no_process_and_loses_nothing(project, ollama, number, code):
    ollama.script += [FIX, [piece("So \x1b]0;far\x07\n"), stall], END]
    agent = project.spawn("agent", "--yes", "Fix.")
    assert read_until(agent.stdout, "far") == "So \\x1b]0;far\\x07\n"
    family = [each.pid for each in psutil.Process(agent.pid).children(recursive=True)]
    if number == signal.SIGKILL:
        assert "open in another process" in project.run("agent", "--resume", "1", code=1)
    agent.send_signal(number)
    assert agent.wait(60) == code
    assert family and eventually(lambda: not any(map(is_alive, family)))
    if number == signal.SIGKILL:
        assert project.run("agent", "--resume", "1", "--yes") == "That is all.\n"
    else:
        assert "To go on: nursery-sup agent --resume 1 --yes" in agent.stderr.read()
    assert project.read("notes.txt") == "fix\n"


@pytest.mark.usefixtures("quick")
def test_a_reader_that_leaves_ends_it_quietly(project, ollama):
    ollama.script += [
        [piece("One\n"), lambda _: eventually(lambda: agent.stdout.closed), piece("Two"), stall, last()]
    ]
    agent = project.spawn("agent", "Count.")
    read_until(agent.stdout, "One")
    agent.stdout.close()
    assert (agent.wait(60), agent.stderr.read()) == (141, "Stopped. To go on: nursery-sup agent --resume 1\n")


TREE = f"""\
children:
  - name: other
    command: sleep 600
  - name: web
    command: [{sys.executable}, app.py]
    restart: never
  - name: last
    command: sleep 600
"""


@needs_git
@pytest.mark.parametrize("daemon", ["up", "down"])
def test_a_diagnosis_starts_from_the_evidence_and_its_diff_mends_the_child(project, ollama, daemon):
    project.write("for n in range(99):\n    print('line', n, flush=True)\nprint(prot)\n", "app.py")
    project.write(TREE)
    project.spawn("up").wait()
    eventually(lambda: project.children()["web"]["state"] == "failed")
    if daemon == "down":
        project.run("down")
    ollama.script += [
        says("It is a typo."),
        uses("edit_file", path="app.py", content=""),
        uses("propose_change", path="app.py", old_text="prot", new_text="'serving'"),
        says("The name was not defined."),
    ]
    diff = project.run("agent", "--diagnose", "web", "-y", "-m", "coder", env={"OLLAMA_HOST": ollama.url})
    evidence = ollama.told(0)
    assert "exited with code 1" in evidence and "name 'prot' is not defined" in evidence
    assert "nursery.yaml, from line 4:\n  - name: web" in evidence and "sleep 600" not in evidence
    assert ("line 50" in evidence, "line 30" in evidence) == (daemon == "up", False)
    assert "No change has been proposed" in ollama.told(1) and 'no tool "edit_file"' in ollama.told(2)
    assert "prot" in project.read("app.py")
    subprocess.run(["git", "apply"], input=diff, cwd=project.folder, text=True, check=True)
    assert subprocess.check_output([sys.executable, "app.py"], cwd=project.folder).endswith(b"serving\n")


@pytest.mark.usefixtures("quick")
def test_a_diagnosis_needs_a_child_that_is_known_or_a_file_that_is_broken(project, ollama):
    project.write(TREE)
    assert "nursery-sup up" in project.run("agent", "--diagnose", "web", code=3)
    project.write(TREE.replace("restart:", "restrat:") + "# more\n" * 31 + "# the 40th\n# the 41st\n")
    ollama.script += [
        uses("propose_change", path="nursery.yaml", old_text="restrat", new_text="restart"),
        END,
    ]
    assert "-    restrat: never\n+    restart: never\n" in project.run(
        "agent", "--diagnose", "web", "-p", "default"
    )
    assert 'Did you mean "restart"' in ollama.told(0)
    assert "40th" in ollama.told(0) and "41st" not in ollama.told(0)
