"""Real search as a backend. Its replies are in the twin's formats, so the same effects apply to them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from simrl.core.calls import Call, Observation, json_or_text, to_json
from simrl.core.errors import EnvironmentFailure, ToolError
from simrl.core.state import State
from simrl.envs.backends import searxng
from simrl.envs.backends.extractor import read_page, web_url
from simrl.envs.backends.managed import Managed
from simrl.envs.backends.secrets import Mask
from simrl.envs.protocol import Backend, Meter
from simrl.envs.structured import with_structured_data
from simrl.scenario.real import OwnCall, RealSearch, ResultKeys
from simrl.scenario.tasks import Task
from simrl.scenario.variables import as_text, fill
from simrl.worlds.results import Result, format_results
from simrl.worlds.tools import SearchTools, queries_of
from simrl.worlds.web import RESULTS


class SearchBackend(Backend):
    def __init__(self, real: RealSearch, server: Managed | None, meter: Meter) -> None:
        self._search = real.search
        self._timeout_s = real.timeout_s
        self._server = server
        self._meter = meter
        self._mask = Mask(real)
        self._state = State()

    async def reset(self, task: Task) -> None:
        self._state.close()
        self._state = State(task.initial_state)
        self._notebook = _Notebook(self._state)
        if self._server:
            await self._server.reset(task)

    async def call(self, call: Call) -> Observation:
        return self._mask.observation(await self._answer(call))

    async def _answer(self, call: Call) -> Observation:
        given = call.arguments
        try:
            match call.name:
                case "web_search":
                    return Observation(await self._web_search(queries_of(given.get("query"), given.get("queries", ()))))
                case "web_extractor":
                    return Observation(await self._web_extractor(as_text(given.get("url", ""))))
                case "dict_memory":
                    return Observation(self._notebook.answer(given))
        except ToolError as error:
            return Observation(str(error), is_error=True)
        assert self._server is not None
        return await self._server.call(call)

    async def state(self) -> State:
        return self._state

    async def close(self) -> None:
        self._state.close()
        if self._server:
            await self._server.close()

    async def _web_search(self, queries: list[str]) -> str:
        found = []
        for query in map(as_text, queries):
            results = (await self._results(query))[:RESULTS]
            found.append((query, format_results(map(_tidied, results))))
        if len(found) == 1:
            return found[0][1]
        return "\n\n".join(f"Results for {to_json(query)}:\n\n{text}" for query, text in found)

    async def _results(self, query: str) -> list[Result]:
        if self._search.searxng:
            self._meter["real_calls"] += 1
            return await searxng.search(self._search.searxng, query, self._timeout_s)
        assert self._search.web_search is not None
        reply = await self._ask(self._search.web_search, query=query)
        results = read_results(reply, self._search.results)
        if not results and "://" in reply.text and "://" not in query:
            raise EnvironmentFailure(f"real.search.results finds no result in this reply: {reply.text[:300]!r}")
        return results

    async def _web_extractor(self, url: str) -> str:
        if self._search.web_extractor:
            return with_structured_data(await self._ask(self._search.web_extractor, url=web_url(url))).text
        self._meter["real_calls"] += 1
        return await read_page(url, self._search.allow_private, self._search.max_page_bytes, self._timeout_s)

    async def _ask(self, call: OwnCall, **values: str) -> Observation:
        assert self._server is not None
        reply = await self._server.reply_to(Call(call.name, fill(call.arguments, values)))
        if reply.is_error:
            raise ToolError(reply.text)
        return reply


def read_results(reply: Observation, form: ResultKeys | str) -> list[Result]:
    """The results in an MCP server's reply."""
    if isinstance(form, str):
        records: list[Mapping[str, Any]] = [found.groupdict() for found in re.finditer(form, reply.text, re.MULTILINE)]
        form = ResultKeys()
    else:
        records = list(_records(json_or_text(reply.text), form.url)) or list(_records(reply.structured, form.url))
    keys = (form.url, form.title, form.snippet, form.date)
    return [Result(*(as_text(record.get(key) or "") for key in keys)) for record in records if record.get(form.url)]


def _records(value: Any, key: str) -> Iterator[Mapping[str, Any]]:
    """The outermost objects that have this key, however a server wraps them."""
    if isinstance(value, dict) and isinstance(value.get(key), str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _records(child, key)


def _tidied(result: Result) -> Result:
    """A space in the URL would hide the result from `withhold`."""
    return result._replace(url="%20".join(result.url.split()), date=result.date or "unknown")


class _Notebook(SearchTools):
    """The twin's own `dict_memory`, which needs no world."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.define("CREATE TABLE IF NOT EXISTS simrl_memory (key TEXT PRIMARY KEY, value TEXT)")

    def answer(self, arguments: Mapping[str, Any]) -> str:
        if (action := arguments.get("action")) not in ("set", "get", "delete", "list"):
            raise ToolError("`action` must be set, get, delete or list.")
        return self.dict_memory(action, arguments.get("key"), arguments.get("value"))
