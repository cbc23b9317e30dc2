import pytest
from workspace.folder import GIT_ENV, Folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NURSERY_SUP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    for name in ("VIRTUAL_ENV", "NURSERY_SUP_TEST_ENGINE", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in GIT_ENV.items():
        monkeypatch.setenv(name, value)
    return Folder(tmp_path / "app")
