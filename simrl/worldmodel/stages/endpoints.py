"""The reasoner and the judge: many requests at once, and every reply kept on disk, so that none is paid for twice."""

import asyncio
import json
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from simrl.core.concurrency import together
from simrl.core.errors import EnvironmentFailure, InputError, Place, RunFailure, refuse_newer
from simrl.models.chat import ChatModel, Completion, ContextOverflow, Message, ModelSettings
from simrl.models.clients.bodies import sampling_fields
from simrl.models.opening import open_model

T = TypeVar("T")
R = TypeVar("R")

_VERSION = 1
_APPLICATION = int.from_bytes(b"srwm")
_FAILURES_IN_A_ROW = 20
_SCHEMA = "CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, text TEXT, thoughts TEXT, cut_off INTEGER)"


class RememberingModel:
    """A request is the same if its model's name, sampling settings, messages and seed are, at whatever URL."""

    def __init__(self, settings: ModelSettings, replies: sqlite3.Connection, spent: Counter[str]) -> None:
        self._model = open_model(settings)
        saved_at = settings.path and Path(settings.path, "config.json").stat().st_mtime_ns
        self._sampling = [sampling_fields(settings), saved_at]
        self._replies = replies
        self._spent = spent
        self._failures: list[EnvironmentFailure] = []
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @classmethod
    def for_this_process(cls, settings: ModelSettings) -> Self:
        replies = sqlite3.connect("", isolation_level=None)  # A temporary file, which SQLite removes.
        replies.execute(_SCHEMA)
        return cls(settings, replies, Counter())

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        key: str,
        seed: int | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        json_schema: Mapping[str, Any] | None = None,
        meter: Counter[str] | None = None,
    ) -> Completion:
        assert not tools, "calls are not stored"
        asked = [await self.name(), self._sampling, list(messages), seed, json_schema]
        request = sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        # A group's samples are often alike, and are judged at the same moment.
        async with self._asking.setdefault(request, asyncio.Lock()):
            if rows := self._query("SELECT text, thoughts, cut_off FROM replies WHERE request = ?", request):
                self._spent["remembered"] += 1
                return Completion(text=rows[0][0], thoughts=rows[0][1], cut_off=bool(rows[0][2]))
            try:
                reply = await self._model.complete(messages, key=key, seed=seed, json_schema=json_schema, meter=meter)
            except EnvironmentFailure as failure:
                self._count(failure)
                raise
            self._failures.clear()
            self._query(
                "INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?)", request, reply.text, reply.thoughts, reply.cut_off
            )
            self._spent.update(paid=1, tokens=reply.prompt_tokens + reply.completion_tokens)
            return reply

    async def name(self) -> str:
        return await self._model.name()

    async def context_length(self) -> int | None:
        return await self._model.context_length()

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        return await self._model.count_tokens(messages)

    async def close(self) -> None:
        await self._model.close()

    def _count(self, failure: EnvironmentFailure) -> None:
        """One failed request is a gap in the data. Many in a row stop the stage."""
        self._failures.append(failure)
        if sum(not isinstance(each, ContextOverflow) for each in self._failures) >= _FAILURES_IN_A_ROW:
            raise RunFailure(f"{len(self._failures)} requests in a row failed: {failure}") from None

    def _query(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._replies.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise RunFailure(f"cannot use the cache of replies: {error}") from None


class Endpoints:
    """One event loop serves a whole stage, so that connections and token budgets last as long."""

    def __init__(self, cache: Path, concurrency: int, cleanup: ExitStack) -> None:
        self.concurrency = concurrency
        self.spent: Counter[str] = Counter(paid=0, remembered=0, tokens=0)
        self._cache = cache
        self._cleanup = cleanup
        self._loop = cleanup.enter_context(asyncio.Runner())

    def open(self, settings: ModelSettings) -> RememberingModel:
        model = RememberingModel(settings, self._cleanup.enter_context(closing(_replies(self._cache))), self.spent)
        self._cleanup.callback(lambda: self._loop.run(model.close()))
        return model

    def name(self, model: ChatModel) -> str:
        try:
            return self._loop.run(model.name())
        except EnvironmentFailure as failure:
            raise RunFailure(f"cannot learn a model's name: {failure}") from None

    def each(
        self, work: Callable[[T], Awaitable[R]], items: Sequence[T], on_done: Callable[[], object] = lambda: None
    ) -> list[R | None]:
        """None where an endpoint gave no reply, which may not be everywhere."""
        results: list[R | None] = [None] * len(items)
        waiting = iter(enumerate(items))
        failures: list[EnvironmentFailure] = []

        async def worker() -> None:
            for index, item in waiting:
                try:
                    results[index] = await work(item)
                except EnvironmentFailure as failure:
                    failures.append(failure)
                    if len(failures) == len(items):
                        raise RunFailure(f"every request failed: {failure}") from None
                on_done()

        try:
            self._loop.run(together(worker() for _ in range(min(self.concurrency, len(items)))))
        except RunFailure as failure:
            raise RunFailure(f"{failure}\nThe replies so far are kept in {self._cache}.") from None
        return results


@contextmanager
def endpoints(cache: Path, concurrency: int) -> Iterator[Endpoints]:
    with ExitStack() as cleanup:
        yield Endpoints(cache, concurrency, cleanup)


def _replies(path: Path) -> sqlite3.Connection:
    """Each reply is committed as it comes, so a stage that is killed loses only what was in flight."""
    place = Place(str(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replies = sqlite3.connect(path, timeout=60, isolation_level=None)
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = replies.execute(query).fetchall()
        if application != _APPLICATION and tables:
            raise InputError.at(place, "this database is not a cache of replies; give another --cache")
        refuse_newer("reply cache format", version, _VERSION, place)
        replies.executescript(
            "PRAGMA synchronous = OFF;"  # Waiting for the disk would hold all requests to a few dozen a second.
            f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {_VERSION}; {_SCHEMA}"
        )
    except (OSError, sqlite3.Error) as error:
        raise InputError.at(place, f"cannot keep replies here: {error}; give another --cache") from None
    return replies
