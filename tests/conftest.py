import signal
from pathlib import Path

import pytest
from lab import Lab

REPOSITORY = Path(__file__).resolve().parent.parent

# Under `nohup` or a script's `&` these are ignored, which the programs that tests signal would inherit.
# A handler is not inherited.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
for name in ("SIGHUP", "SIGQUIT"):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_IGN:
        signal.signal(getattr(signal, name), lambda number, frame: None)


@pytest.fixture
def lab():
    return Lab()


@pytest.fixture
def repository():
    return REPOSITORY
