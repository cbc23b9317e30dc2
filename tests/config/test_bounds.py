"""Files that ask for too much."""

import json

import pytest

from nursery_sup.config import ConfigError


def test_a_tree_of_too_many_files_is_refused(files):
    for number in range(1001):
        files.write(f"parts/{number}.json", "{}")
    assert "more than 1000 files" in files.problems("include: [parts/*.json]")[0]


def test_a_tree_whose_text_grows_too_large_is_refused(files):
    template = {"command": "true", "env": {f"V{number}": "${BIG}" for number in range(10)}}
    children = [{"name": f"c{number}", "template": "t"} for number in range(51)]
    text = json.dumps({"templates": {"t": template}, "children": children})
    assert "expands to more than 50 MB" in files.problems(text, BIG="x" * 100_000)[-1]


def test_reading_stops_after_a_hundred_mistakes(files):
    children = "".join(f"- {{name: c{number}, command: a, nice: b}}\n" for number in range(150))
    problems = files.problems(f"children:\n{children}")
    assert (len(problems), "reading stopped here" in problems[-1]) == (101, True)


def test_a_dotenv_that_grows_too_large_is_refused(files):
    files.write(".env", f"A={'x' * 1000}\nB={'${A}' * 2000}\nC=${{B}}\n")
    with pytest.raises(ConfigError, match=r"\.env:3: its variables expand to more than 4 MB"):
        files.load("children: []")


def test_defaults_of_variables_nest_ten_deep(files):
    def nested(depth):
        return f"command: a, env: {{A: '{'${X:-' * depth}${{Y}}{'}' * depth}'}}"

    assert files.child(nested(10), Y="found").env == {"A": "found"}
    with pytest.raises(ConfigError, match="a reference must be"):
        files.child(nested(11), Y="found")
