import sys
import textwrap

import pytest

from nursery_sup.config import ConfigError, load


class Files:
    """Writes files into the current folder and loads the first."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def load(self, text, name="nursery.yaml", profile=None, **variables):
        return load(self.write(name, text), profile=profile, environment=variables)

    def child(self, options, **variables):
        """The spec of one child, whose options are written in YAML's flow style."""
        return self.load(f"children: [{{name: a, {options}}}]", **variables).spec.children[0]

    def problems(self, text, name="nursery.yaml", **options):
        with pytest.raises(ConfigError) as caught:
            self.load(text, name, **options)
        return [str(problem) for problem in caught.value.problems]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Files(tmp_path)
