"""Running a scenario's Python so that it cannot hang simrl, end it, or write to its standard output.

This guards against mistakes. It is no sandbox: the code has the user's permissions.
"""

import asyncio
import os
import sys
import threading
import types
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple, TypeVar

from simrl.scenario.time_limit import Overrun, within

T = TypeVar("T")


class TimeLimit(NamedTuple):
    seconds: float
    key: str
    """The setting that changes it, or else what it is for."""

    def error(self) -> TimeoutError:
        return TimeoutError(f"still running after {self.seconds:g} s ({self.key})")


def run_contained(function: Callable[[], T], limit: TimeLimit) -> T:
    """Raises what the function does. An overrun or an exit becomes an `Exception`, at the line where it happened."""
    try:
        # Standard output belongs to the whole process, and commands run their episodes on its main thread.
        if threading.current_thread() is threading.main_thread():
            return _printing_to_stderr(partial(within, limit.seconds, function))
        return within(limit.seconds, function)
    except Overrun as overrun:
        raise limit.error().with_traceback(overrun.__traceback__) from None
    except SystemExit as leaving:
        # No code and 0 read alike, since wandb replaces `sys.exit` with a function that turns the one into the other.
        error = RuntimeError(f"it called sys.exit({repr(leaving.code) if leaving.code else ''})")
        raise error.with_traceback(leaving.__traceback__) from None


class Caller:
    """Calls the methods of one object of the user's, plain or async, one at a time."""

    def __init__(self, limit: TimeLimit) -> None:
        self._limit = limit
        self._clock: asyncio.Timeout | None = None
        self._pauses = 0

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As `run_contained`. The time that a coroutine spends waiting counts too."""
        result = run_contained(partial(function, *arguments), self._limit)
        if not isawaitable(result):
            return result
        clock = self._clock = asyncio.timeout(self._limit.seconds)
        try:
            async with clock:
                return await _stepped(result, partial(run_contained, limit=self._limit))
        except TimeoutError as error:
            if not clock.expired():
                raise
            raise self._limit.error().with_traceback((error.__cause__ or error).__traceback__) from None
        finally:
            self._clock = None

    async def untimed(self, work: Awaitable[T]) -> T:
        """For simrl's own work that the user's code waits for. The limit starts anew after it."""
        self._pause(+1)
        try:
            result: T = await _stepped(work, partial(within, None))
            return result
        finally:
            self._pause(-1)

    def _pause(self, change: int) -> None:
        self._pauses += change
        if self._clock and not self._clock.expired():
            self._clock.reschedule(None if self._pauses else asyncio.get_running_loop().time() + self._limit.seconds)


@types.coroutine
def _stepped(work: Awaitable[Any], run: Callable[[Callable[[], Any]], Any]) -> Generator[Any, Any, Any]:
    """`await work`, with each stretch between two waits handed to `run`. Other tasks run outside it."""
    steps = work.__await__()
    resume: Callable[[], Any] = partial(steps.send, None)
    while True:
        try:
            waiting_for = run(resume)
        except StopIteration as stop:
            return stop.value
        try:
            resume = partial(steps.send, (yield waiting_for))
        except BaseException as error:
            resume = partial(steps.throw, error)


def _printing_to_stderr(function: Callable[[], T]) -> T:
    """The descriptor too, which is where a subprocess or a C library writes."""
    stream, descriptor = sys.stdout, os.dup(1)
    sys.stdout = sys.stderr
    os.dup2(2, 1)
    try:
        return function()
    finally:
        sys.stdout = stream
        os.dup2(descriptor, 1)
        os.close(descriptor)
