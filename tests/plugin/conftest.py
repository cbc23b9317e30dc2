import json
import shutil
from pathlib import Path

import pytest

from nursery_sup import PluginSpec


@pytest.fixture
def notes():
    return []


@pytest.fixture
def make(tmp_path, notes):
    """Make a plugin's folder, from a file or from Python source, and return its spec."""
    pytest.importorskip("grpc", reason="needs the extra `plugins`")

    def make(name="p", source=Path(__file__).parent / "greeter.py", host=(), **options):
        (folder := tmp_path / name).mkdir()
        if isinstance(source, str):
            (program := folder / "main.py").write_text(source)
        else:
            program = Path(shutil.copy(source, folder))
        (folder / "plugin.json").write_text(json.dumps({"id": name, "server": {"executable": program.name}}))
        functions = {"note": notes.append, "word": lambda: "hello"} | dict(host)
        return PluginSpec(name, folder, host=functions, **options)

    return make
