import subprocess
import sys

import nursery_sup


def loaded_by(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())


def test_every_exported_name_resolves():
    assert all(getattr(nursery_sup, name) is not None for name in nursery_sup.__all__)


def test_errors_and_statuses_load_without_trio():
    modules = loaded_by("from nursery_sup import ChildStatus, StartFailed, render_tree")
    assert "nursery_sup.tree.status" in modules
    assert not modules & {"trio", "attrs"}


def test_a_task_tree_loads_no_other_dependency():
    modules = loaded_by("from nursery_sup import TaskSpec, open_tree")
    assert "trio" in modules
    assert not modules & {"psutil", "cattrs", "click", "rich", "yaml", "trio_websocket", "sqlite3", "asyncio"}
