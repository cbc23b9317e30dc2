import contextlib

import pytest
from control.channel import app

from nursery_sup import ControlSpec, open_tree_in_thread


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Opens a tree in a thread. By default it listens on `app.sock`, in the current folder."""
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:

        def serve(spec=None, **options):
            options = options if "port" in options else {"socket": "app.sock"} | options
            return stack.enter_context(open_tree_in_thread(spec or app(), services=[ControlSpec(**options)]))

        yield serve
