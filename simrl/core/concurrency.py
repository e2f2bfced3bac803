"""Running coroutines at once, and answering their requests in batches."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from enum import Enum
from operator import itemgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Later(Enum):
    """In place of a reply: the request stays for the next batch."""

    LATER = "later"


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Their results, in order. The first error cancels the others, and is raised as itself and not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


class Batcher(Generic[Request, Reply]):
    """Gathers the requests of many coroutines on one event loop, and has `answer` reply to each batch.

    A batch holds all that wait, by their `rank` and then in the order in which they asked. An error of `answer` is
    raised in each of them. One that is cancelled does not disturb the others.
    """

    def __init__(
        self,
        answer: Callable[[list[Request]], Awaitable[Sequence[Reply | Later]]],
        *,
        wait_for: int = 1,
        overlap: bool = False,
    ) -> None:
        """A batch starts once `wait_for` requests wait and, unless batches may `overlap`, the last one has ended."""
        self._answer = answer
        self._wait_for = wait_for
        self._overlap = overlap
        self._waiting: list[tuple[int, Request, asyncio.Future[Reply]]] = []
        self._is_gathering = False
        """One of the tasks is going to take the waiting requests."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def ask(self, request: Request, rank: int = 0) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((rank, request, future))
        self._start()
        return await future

    def leave(self) -> None:
        """One of those that a batch waits for will ask no more."""
        self._wait_for -= 1
        self._start()

    def cancel(self) -> None:
        """Starts no further batch, for when no one is left to read the replies."""
        for task in self._tasks:
            task.cancel()

    @property
    def _is_ready(self) -> bool:
        return len(self._waiting) >= max(self._wait_for, 1)

    def _start(self) -> None:
        if self._is_ready and not self._is_gathering:
            self._is_gathering = True
            task = asyncio.create_task(self._answer_now() if self._overlap else self._answer_in_turn())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer_now(self) -> None:
        self._is_gathering = False
        await self._answer_waiting()

    async def _answer_in_turn(self) -> None:
        try:
            while self._is_ready:
                await self._answer_waiting()
                await asyncio.sleep(0)  # Those that ask again at once share the next batch.
        finally:
            self._is_gathering = False

    async def _answer_waiting(self) -> None:
        batch, self._waiting = sorted(self._waiting, key=itemgetter(0)), []
        try:
            replies = await self._answer([request for _, request, _ in batch])
            unanswered = []
            for (rank, request, future), reply in zip(batch, replies, strict=True):
                if future.done():
                    continue
                if isinstance(reply, Later):
                    unanswered.append((rank, request, future))
                else:
                    future.set_result(reply)
            self._waiting[:0] = unanswered
        except Exception as error:
            for _, _, future in batch:
                if not future.done():
                    future.set_exception(error)
