from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import PositiveInt

from simrl.core.calls import Call, Observation, json_or_text, to_json
from simrl.core.content import FAILURE_KEY, mentions
from simrl.core.draws import seed_for
from simrl.core.episode import Turn
from simrl.core.http_reply import body_of, with_body
from simrl.core.validation import Name
from simrl.effects.base import Effect
from simrl.effects.protocol import Draft, Fault, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import Scenario, ToolSpec

_CURSOR = {"type": ["string", "null"], "description": "To continue a paged reply, the cursor that it gave."}


@dataclass(frozen=True)
class _Page:
    effect: "Paginate"
    fault: Fault
    snapshot: Observation | None
    """The whole reply at the first call. None where only a world model knows it."""
    body: Any = field(compare=False)
    """The snapshot as JSON, or a long reply would be read again for each of its pages."""
    start: int = 0


class _Cursors(dict[tuple[str, str], _Page]):
    """By tool and cursor."""

    def issue(self, tool: str, page: _Page) -> str:
        # Short, so that a small policy can copy it; longer once the short ones run out.
        for attempt in count():
            low = 10 ** (1 + attempt // 20)
            cursor = f"c{low + seed_for(page.fault.seed, page.start, attempt) % (9 * low)}"
            if self.setdefault((tool, cursor), page) == page:
                break
        return cursor


class Paginate(Effect):
    """Gives a list one page at a time, from a snapshot that is taken at the first call."""

    kind: Literal["paginate"]
    page_size: PositiveInt
    cursor_argument: Name = "cursor"
    items: Name | None = None
    """The key that holds the list, for a tool that answers with an object. Its other keys are kept."""
    next_cursor: Name = "next_cursor"

    example: ClassVar[dict[str, Any]] = {"page_size": 2}
    order = 50
    reshapes = True

    def problems(self, perturbation: "Perturbation", scenario: "Scenario") -> Iterator[str]:
        tools = [tool.name for tool in scenario.tools if perturbation.covers(tool.name)]
        for other in scenario.perturbations[: scenario.perturbations.index(perturbation)]:
            differs = isinstance(other.effect, Paginate) and other.effect.cursor_argument != self.cursor_argument
            if differs and any(map(other.covers, tools)):
                yield f"{other.name!r} pages the same tool with another cursor_argument"

    def added_arguments(self, tool: "ToolSpec") -> dict[str, Any]:
        return {} if self.cursor_argument in tool.properties else {self.cursor_argument: _CURSOR}

    def accept(self, request: Request) -> Request | str:
        call, context, name = request.call, request.context, self.cursor_argument
        if name not in call.arguments:
            return request
        cursor = call.arguments[name]
        page = context.memory(_Cursors).get((call.name, cursor)) if isinstance(cursor, str) else None
        is_the_tools = name in context.tools[call.name].properties and not page
        replies = (turn.observation for turn in context.turns if turn.name == call.name and not turn.is_error)
        if cursor and not page and not (is_the_tools and any(to_json(cursor) in reply for reply in replies)):
            return f"Unknown {name}: {to_json(cursor)}."
        arguments = {key: value for key, value in call.arguments.items() if key != name or is_the_tools}
        return replace(request, call=Call(call.name, arguments), resumes=page)

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        draft = await self.watch(request, proceed)
        if request.resumes or draft.failed:
            return draft
        return self._show(
            _Page(self, fault, draft.reply, draft.reply and json_or_text(draft.reply.text)), draft, request
        )

    async def watch(self, request: Request, proceed: Proceed) -> Draft:
        """A cursor continues its snapshot whether or not the perturbation fires again."""
        if not isinstance(page := request.resumes, _Page):
            return await proceed(request)
        draft = page.effect._show(page, Draft(request.call, page.snapshot, executed=True), request)
        return replace(draft, truth=draft.reply)  # The page is the true reply, should another effect change it.

    def _show(self, page: _Page, draft: Draft, request: Request) -> Draft:
        cursors, end = request.context.memory(_Cursors), page.start + self.page_size
        facts: dict[str, Any] = {"skip": page.start, "page_size": self.page_size}
        if page.snapshot is None:
            facts["cursor_if_more"] = cursors.issue(request.call.name, replace(page, start=end))
            return draft.under(replace(page.fault, facts=facts), None)

        key = self.items or "items"
        whole = body_of(page.body)
        body = {key: whole} if isinstance(whole, list) else whole
        if not isinstance(body, dict) or not isinstance(items := body.get(key), list):
            return draft
        # After our last page comes the tool's own next one, if it has any.
        cursor = body.get(self.next_cursor)
        if end < len(items):
            cursor = cursors.issue(request.call.name, replace(page, start=end))
        shown = with_body(page.body, body | {key: items[page.start : end], self.next_cursor: cursor})
        return draft.under(replace(page.fault, facts=facts | {"next_cursor": cursor}), Observation(to_json(shown)))

    def recovery(self, turn: Turn) -> Recovery:
        body = body_of(json_or_text(turn.observation))
        cursor = body.get(self.next_cursor) if isinstance(body, dict) else None
        return (Call(turn.name, turn.arguments | {self.cursor_argument: cursor}),) if cursor else ()

    def describe(self) -> str:
        return (
            f"Answer with at most {self.page_size} items under {self.items or 'items'!r}, and under "
            f"{self.next_cursor!r} the cursor of the next page, or null on the last one."
        )

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        body = body_of(reply.body)
        parts = (
            [part for key, part in body.items() if not FAILURE_KEY.search(key)] if isinstance(body, dict) else [body]
        )
        if any(isinstance(part, list) and len(part) > self.page_size for part in parts):
            return False
        offered = body.get(self.next_cursor) if isinstance(body, dict) else None
        if "cursor_if_more" in fault.facts:
            return not offered or bool(offered == fault.facts["cursor_if_more"])
        if cursor := fault.facts["next_cursor"]:
            return bool(offered == cursor) if offered else mentions(reply.text, str(cursor))
        return not offered
