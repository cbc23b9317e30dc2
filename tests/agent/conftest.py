import socket

import pytest
from agent.desk import Desk
from agent.scripted import Scripted
from daemon.project import Project


@pytest.fixture(autouse=True)
def nowhere(tmp_path, monkeypatch):
    """An address of the test's own where nothing listens, in place of the user's Ollama and settings."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("OLLAMA_HOST", url)
        monkeypatch.setenv("NURSERY_SUP_HOME", str(tmp_path / "home"))
        yield url


@pytest.fixture
def ollama():
    server = Scripted()
    yield server
    server.close()


@pytest.fixture
def desk(tmp_path, ollama, nowhere):
    desk = Desk(tmp_path, ollama.url)
    with desk.store:
        yield desk


@pytest.fixture
def project(tmp_path, nowhere):
    project = Project(tmp_path)
    yield project
    project.end()
