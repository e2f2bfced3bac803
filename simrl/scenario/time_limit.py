"""A time limit on Python that runs in the calling thread, at a cost of microseconds.

On the main thread a signal stops a loop, a sleep or a regular expression. Python gives other threads no
signals. There a watchdog thread stops a loop, and only the end of the process stops the rest.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_AGAIN_S = 0.25
"""Code may catch the interruption, so it is repeated."""
_GRACE_S = 5
"""For the watchdog to succeed, before a worker gives itself up."""
_LONGEST_S = 10**8
"""The timer refuses much more."""
_HAS_ALARM = hasattr(signal, "setitimer")

_deadlines: dict[int, float | None] = {}
_interrupted: set[int] = set()
_may_end_process = False


class Overrun(BaseException):
    """Raised inside code that is past its limit. It is no `Exception`, so that `except Exception` lets it through."""


def end_process_when_stuck() -> None:
    """For a worker that is restarted when it dies. It prints where the code was stuck, and exits."""
    global _may_end_process
    if _HAS_ALARM and sys.__stderr__:
        faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)
        _may_end_process = True


def within(seconds: float | None, function: Callable[[], T]) -> T:
    """Raises `Overrun`. Inside another limit, it stops that one's clock, so None lifts a limit for a while."""
    tracer = sys.gettrace()
    try:
        return _timed(seconds, function)
    finally:
        # Whatever became of the interruption: SQLite turns it into an error of its own, and code may catch it.
        if threading.get_ident() in _interrupted:
            _interrupted.discard(threading.get_ident())
            sys.settrace(tracer)
            raise Overrun().with_traceback(sys.exc_info()[2])


def _timed(seconds: float | None, function: Callable[[], T]) -> T:
    if _HAS_ALARM and threading.current_thread() is threading.main_thread():
        handler = signal.signal(signal.SIGALRM, _interrupt)
        try:
            return _under_alarm(seconds, function)
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
    _start_watchdog(os.getpid())
    thread, start = threading.get_ident(), time.monotonic()
    outer, _deadlines[thread] = _deadlines.get(thread), seconds and start + seconds
    try:
        return _under_alarm(seconds and seconds + _GRACE_S, function) if _may_end_process else function()
    finally:
        _deadlines[thread] = outer and outer + time.monotonic() - start


def _under_alarm(seconds: float | None, function: Callable[[], T]) -> T:
    outer = signal.setitimer(signal.ITIMER_REAL, min(seconds or 0, _LONGEST_S), _AGAIN_S)
    try:
        return function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *outer)


def _may_interrupt(frame: FrameType | None) -> bool:
    """Not in this file, which would then leave its clock running."""
    return frame is not None and frame.f_globals is not globals()


def _interrupt(_: int, frame: FrameType | None) -> None:
    if not _may_interrupt(frame):
        return
    if threading.get_ident() in _interrupted:
        _interrupt_handlers(frame)
    _interrupted.add(threading.get_ident())
    raise Overrun


def _interrupt_handlers(frame: FrameType | None) -> None:
    """For a loop that catches everything. Its next line is its `except`, and what is raised there leaves the `try`."""

    def at_the_next_line(_frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "line":
            raise Overrun
        return at_the_next_line

    while frame and _may_interrupt(frame):
        if not frame.f_globals.get("__name__", "").startswith("simrl."):
            frame.f_trace = at_the_next_line
        frame = frame.f_back
    sys.settrace(lambda *_: None)


@cache
def _start_watchdog(process: int) -> None:
    """Once in each process, since a fork has none of its parent's threads."""
    threading.Thread(target=_interrupt_late_threads, name="simrl-time-limit", daemon=True).start()


def _interrupt_late_threads() -> None:
    while True:
        time.sleep(_AGAIN_S)
        for thread, deadline in _deadlines.copy().items():
            if deadline and time.monotonic() > deadline and _may_interrupt(sys._current_frames().get(thread)):
                _interrupted.add(thread)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Overrun))
