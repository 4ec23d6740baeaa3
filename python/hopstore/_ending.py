"""Tells an exit handler how the script has ended, as far as Python lets it know."""

from __future__ import annotations

import dis
import enum
import sys
import threading
from types import FrameType


class Ending(enum.Enum):
    FINISHED = enum.auto()
    FAILED = enum.auto()
    EXITED = enum.auto()
    """By `SystemExit`, whose status the interpreter keeps to itself."""


class ScriptWatch:
    """Make it while the script runs. Its outermost frame later shows whether it has returned."""

    def __init__(self) -> None:
        self._frame = _outermost_frame()

    def ending(self) -> Ending:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        if error is not None:
            is_clean = isinstance(error, SystemExit) and not error.code
            return Ending.FINISHED if is_clean else Ending.FAILED
        frame = self._frame
        # A child of multiprocessing runs its exit handlers from within that frame.
        if frame is None or frame is _outermost_frame():
            return Ending.FINISHED
        last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        return Ending.FINISHED if last.startswith("RETURN_") else Ending.EXITED


def _outermost_frame() -> FrameType | None:
    """Return that of the main thread."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    return frame
