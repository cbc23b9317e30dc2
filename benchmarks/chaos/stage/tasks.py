"""The tasks, which live in the daemon."""

import contextlib
import os

import locking
import trio

from nursery_sup import current_path

running = set()


async def linger(*values, task_status=trio.TASK_STATUS_IGNORED):
    path = current_path()
    if path in running:
        locking.report(path)
    running.add(path)
    try:
        task_status.started(object())
        await trio.sleep_forever()
    finally:
        await trio.lowlevel.cancel_shielded_checkpoint()
        running.discard(path)


async def hog():
    """While the file "hog" exists, take every descriptor of the daemon that comes free."""
    held = []
    try:
        while True:
            await trio.sleep(0.01)
            if os.path.exists("hog"):
                with contextlib.suppress(OSError):
                    while True:
                        held.append(os.dup(0))
            else:
                while held:
                    os.close(held.pop())
    finally:
        for descriptor in held:
            os.close(descriptor)
