"""A real folder as a workspace, and the calls that a face would make on it."""

import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import psutil
import pytest
import trio

from nursery_sup.workspace.errors import WorkspaceError
from nursery_sup.workspace.root import Workspace
from nursery_sup.workspace.toolsets import TOOLSETS

ROWS = {row.name: row for table in TOOLSETS.values() for row in table}
#: Git with none of this machine's settings.
GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Ada"), ("EMAIL", "ada@example.org"))
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def git(folder, *words):
    return subprocess.check_output(["git", *words], cwd=folder, text=True, env=os.environ | GIT_ENV)


def processes_in(folder):
    """Those whose current folder this is, in whatever namespace."""
    found = []
    for process in psutil.process_iter():
        try:
            if os.path.samefile(f"/proc/{process.pid}/cwd", folder):
                found.append(process.pid)
        except OSError:
            continue
    return found


class Listener:
    """A feed that keeps what it is sent."""

    def __init__(self):
        self.text = ""
        self._changed = trio.Event()

    async def begin(self, **facts):
        self.facts = facts

    async def send(self, item):
        self.text += item["text"]
        self._changed.set()
        self._changed = trio.Event()

    async def hear(self, text):
        while text not in self.text:
            await self._changed.wait()


class Folder:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(exist_ok=True)
        self.workspace = Workspace(path)

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def read(self, name):
        return (self.path / name).read_bytes()

    async def call(self, tool, /, feed=None, **arguments):
        row = ROWS[tool]
        feeds = [feed or Listener()] if row.notifies else []
        return await row.function(self.workspace, *feeds, **row.bind(arguments))

    async def data(self, tool, /, **arguments):
        return (await self.call(tool, **arguments)).data

    async def refused(self, tool, /, **arguments):
        with pytest.raises(WorkspaceError) as caught:
            await self.call(tool, **arguments)
        assert caught.value.hint
        return str(caught.value)

    async def outcomes(self):
        return {each["test"]: each["outcome"] for each in (await self.data("get_test_run"))["results"]}
