"""The benchmark can be failed, and can be passed."""

import runpy
import shutil
import subprocess
import sys

import pytest
from agent.scripted import says, says_json, uses

SOLUTIONS = {
    "durations": {
        "durations.py": "import re\n"
        "def seconds(text):\n"
        "    found = text and re.fullmatch(r'(?:(\\d+)h)?(?:(\\d+)m)?(?:(\\d+)s)?', text)\n"
        "    if not found: raise ValueError(text)\n"
        "    return sum(int(n or 0) * unit for n, unit in zip(found.groups(), (3600, 60, 1)))"
    },
    "greeting": {"greeting.py": "def greet(name): return f'Hello, {name}!'"},
    "last_page": {"paging.py": "def pages(all, n): return [all[i : i + n] for i in range(0, len(all), n)]"},
    "missing_import": {"triangle.py": "from math import hypot as hypotenuse"},
    "rename": {
        "prices.py": "def gross_price(net, tax): return round(net * (1 + tax), 2)",
        "basket.py": "import prices\ndef total(nets): return sum(prices.gross_price(n, 0.2) for n in nets)",
    },
    "wrong_operator": {"shapes.py": "def area(width, height):\n    return width * height\n"},
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_task_is_unsolved_at_first_and_a_solution_passes_both_sets_of_tests(name, repository, tmp_path):
    benchmark = runpy.run_path(str(repository / "benchmarks/agent.py"))
    assert {path.parent.name for path in benchmark["TASKS"].glob("*/task.txt")} == set(SOLUTIONS)
    folder = shutil.copytree(task := benchmark["TASKS"] / name, tmp_path / name)
    assert not benchmark["is_solved"](task, folder)
    for file, text in SOLUTIONS[name].items():
        (folder / file).write_text(text)
    assert benchmark["is_solved"](task, folder)
    subprocess.run([sys.executable, "-S", "-m", "unittest"], cwd=folder, check=True, capture_output=True)


def test_a_model_that_solves_a_task_is_credited_with_it(repository, ollama, monkeypatch):
    content = SOLUTIONS["wrong_operator"]["shapes.py"]
    ollama.script += [says_json(steps=[]), uses("edit_file", path="shapes.py", content=content), says("Ok.")]
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    words = [repository / "benchmarks/agent.py", "--model", "coder", "--only", "wrong_operator"]
    _, row, total = subprocess.check_output([sys.executable, *words], text=True).splitlines()
    assert (row.split()[:4], total) == (["wrong_operator", "yes", "done", "2"], "solved 1 of 1")
    assert "hidden.py" not in ollama.told(0, 0)
