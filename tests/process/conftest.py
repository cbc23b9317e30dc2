import sys
import threading

import psutil
import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    """Every test here also promises that it leaks no process, zombie or output thread."""
    monkeypatch.setenv("NURSERY_SUP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before
    for thread in threading.enumerate():
        if thread.name == "nursery-sup output":
            thread.join(10)
            assert not thread.is_alive()
