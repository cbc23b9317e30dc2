"""How many small coding tasks a model solves: python benchmarks/agent.py --model qwen3:8b

Each task is a folder of agent_tasks/. The agent gets a copy without `hidden.py`, which grades the result
afterwards. The agent runs with --yes, so the model's code runs as you. Other options go to the agent.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASKS = Path(__file__).with_name("agent_tasks")


def is_solved(task: Path, folder: Path) -> bool:
    command = [sys.executable, "-B", "-c", (task / "hidden.py").read_text()]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, timeout=20).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def attempt(task: Path, options: list[str], verbose: bool) -> tuple[bool, dict]:
    """Whether the task was solved, and the agent's own report."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, task.name)
        shutil.copytree(task, folder, ignore=shutil.ignore_patterns("task.txt", "hidden.py", "__pycache__"))
        agent = [sys.executable, "-P", "-m", "nursery_sup", "agent"]
        run = subprocess.run(
            [*agent, "--yes", "--format", "json", "--root", str(folder), *options],
            input=(task / "task.txt").read_text(),
            stdout=subprocess.PIPE,
            stderr=None if verbose else subprocess.PIPE,
            text=True,
        )
        if not run.stdout:
            sys.exit(run.stderr or run.returncode)
        report = json.loads(run.stdout)
        subprocess.run([*agent, "--forget", str(report["conversation"])], check=True)
        if report["outcome"] == "unavailable":  # That says nothing about the model.
            sys.exit(f"{report['message']}\n{report['hint']}")
        return is_solved(task, folder), report


def main() -> None:
    names = sorted(path.parent.name for path in TASKS.glob("*/task.txt"))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", action="append", choices=names, help="run only this task")
    parser.add_argument("--verbose", action="store_true", help="show what the agent does")
    arguments, options = parser.parse_known_args()
    solved, chosen = 0, arguments.only or names
    print(f"{'TASK':<16}{'SOLVED':<8}{'OUTCOME':<10}{'STEPS':>5}{'SECONDS':>9}")
    for name in chosen:
        began = time.monotonic()
        passed, report = attempt(TASKS / name, options, arguments.verbose)
        solved += passed
        row = f"{name:<16}{'yes' if passed else 'no':<8}{report['outcome']:<10}{report['steps']:>5}"
        print(f"{row}{time.monotonic() - began:>9.0f}", flush=True)
    print(f"solved {solved} of {len(chosen)}")


if __name__ == "__main__":
    main()
