"""How the Python children notice that an earlier run of theirs is still alive. See child.c."""

import fcntl
import os

LOCKS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "locks")


def report(name):
    with open(f"{LOCKS}/doubled", "a") as file:
        print(name, file=file)


def hold(name):
    name += os.environ.get("NURSERY_SUP_REPLICA", "")
    try:
        fcntl.flock(os.open(f"{LOCKS}/{name}", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        report(name)
