"""Replacing the daemon's program in place, while its processes run on."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import Any

import trio

from nursery_sup.process import handover
from nursery_sup.tree.errors import StopTimedOut, SupervisionError
from nursery_sup.tree.handle import Tree
from nursery_sup.tree.status import ChildStatus

from .claim import Claim
from .console import Console
from .errors import DaemonError
from .launch import Options

_REHEARSAL_SECONDS = 60


async def rehearse(options: Options) -> None:
    """Have the installed version start up and read the file, since after `exec` there is no way back.

    Raises:
        DaemonError: it cannot.
    """
    try:
        with trio.fail_after(_REHEARSAL_SECONDS):
            command = options.command("rehearse")
            result = await trio.run_process(
                command, capture_stdout=True, stderr=subprocess.STDOUT, check=False
            )
        cause = "\n".join(result.stdout.decode(errors="replace").splitlines()[-10:])
        if result.returncode == 0:
            return
    except (OSError, trio.TooSlowError) as error:
        cause = str(error) or f"it was not ready after {_REHEARSAL_SECONDS} s"
    raise DaemonError(
        f"the installed version could not take over:\n{cause}", hint="The running daemon is unchanged."
    )


async def replace_program(
    tree: Tree,
    options: Options,
    claim: Claim,
    console: Console,
    legacy: dict[str, Any],
    signals: set[signal.Signals],
) -> None:
    """Become the installed version. It returns only by raising, with the tree as it was.

    Tasks live in this program, so they are stopped in order here, and the next one starts them again.
    """
    before = tree.status()
    tasks = [child.path for child in before.walk() if _is_live_task(child)]
    try:
        for path in reversed(tasks):
            with contextlib.suppress(StopTimedOut):
                await tree.stop(path)
        with tempfile.TemporaryFile("w+", dir=None if claim.trouble else options.site.folder) as note:
            processes = await handover.prepare()
            # The signals wait for the next program's handlers. Until then they would kill it.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
            try:
                state = {"processes": processes, "claim": claim.bequeath(), "status": before.to_dict()}
                json.dump(legacy | state, note)
                note.seek(0)
                os.set_inheritable(note.fileno(), True)
                console.drain()
                os.execv(sys.executable, options.command("resume", note.fileno()))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                claim.bequeath(False)
                handover.abort()
    except (OSError, SupervisionError) as error:
        for path in tasks:
            with contextlib.suppress(SupervisionError):
                await tree.start(path)
        raise DaemonError(f"the upgrade failed: {error}", hint="The daemon runs on as before.") from error


def _is_live_task(child: ChildStatus) -> bool:
    group = child.kind in ("supervisor", "replicas")
    return (
        not group and child.kind != "process" and child.pid is None and child.state in ("starting", "running")
    )
