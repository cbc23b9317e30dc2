"""The wall clock, which only schedules read. Under Trio's mock clock it moves with that."""

import time
from datetime import datetime

import trio

#: Trio's clock stands still in a suspend and ignores a jump, so a sleeper looks at the wall this often.
NAP = 30


class _Pretence:
    """A wall clock that is Trio's plus an offset."""

    def __init__(self, now: float) -> None:
        self.offset = now - trio.current_time()
        self.jumped = trio.Event()


_pretence = trio.lowlevel.RunVar[_Pretence | None]("nursery_sup.wall_clock")


def set_wall_clock(now: datetime) -> None:
    """Make the schedules of this `trio.run` believe that it is `now`, as a jump of the clock would."""
    before = _pretence.get(None)
    _pretence.set(_Pretence(now.timestamp()))
    if before is not None:
        before.jumped.set()


def _pretended() -> _Pretence | None:
    if _pretence.get(None) is None and hasattr(trio.lowlevel.current_clock(), "autojump_threshold"):
        _pretence.set(_Pretence(time.time()))
    return _pretence.get(None)


def wall() -> float:
    """Return the seconds since the epoch."""
    pretence = _pretended()
    return time.time() if pretence is None else pretence.offset + trio.current_time()


async def nap(seconds: float) -> None:
    """Sleep for `seconds` at most, and wake in time to notice a jump of the wall clock."""
    pretence = _pretended()
    if pretence is None:
        await trio.sleep(min(seconds, NAP))
    else:
        with trio.move_on_after(seconds):
            await pretence.jumped.wait()


class Steady:
    """Wall time that never goes back, for intervals. It does go forward over a suspend."""

    def __init__(self) -> None:
        self._offset = wall() - trio.current_time()

    def __call__(self) -> float:
        ahead = wall() - trio.current_time()
        if ahead > self._offset + 1:
            self._offset = ahead
        return self._offset + trio.current_time()
