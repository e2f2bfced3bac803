import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from simrl.core.calls import Call, Observation, json_or_text, to_json
from simrl.core.content import FAILURE_KEY, mentions, scalars
from simrl.core.episode import Turn
from simrl.core.errors import suggest
from simrl.core.state import State
from simrl.core.validation import Name
from simrl.effects.base import Effect, Share, share_of
from simrl.effects.protocol import Context, Draft, Fault, Narration, Proceed, Recovery, Request

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import Scenario, ToolSpec


class PartialFailure(Effect):
    """Some items of a list argument never reach the tool, and the reply says which."""

    kind: Literal["partial_failure"]
    argument: Name
    """`body.ids` names a list inside an argument."""
    fraction: Share = 0.5

    example: ClassVar[dict[str, Any]] = {"argument": "ids"}
    order = 20
    reshapes = True
    keeps_outcome = True
    may_sound_failed = True
    unsuited = "none of its tools requires a list; name its `tools` and its effect's `argument`"

    @classmethod
    def infer(cls, settings: dict[str, Any], tool: dict[str, Any]) -> dict[str, str] | None:
        """The first list that the tool requires. An optional one is more often a filter than a batch."""
        if "argument" in settings:
            return {}
        match tool.get("parameters"):
            case {"properties": dict(properties), "required": list(required)}:
                for name, schema in properties.items():
                    if name in required and isinstance(schema, dict) and schema.get("type") == "array":
                        return {"argument": name}
        match tool.get("http") and tool.get("parameters"):
            case {"properties": {"body": {"properties": dict(fields)} as body}}:
                needed = list(fields) if len(fields) == 1 else body.get("required")
                inner = cls.infer({}, {"parameters": {"properties": fields, "required": needed}})
                return inner and {"argument": f"body.{inner['argument']}"}
        return None

    def problems(self, perturbation: "Perturbation", scenario: "Scenario") -> Iterator[str]:
        tools = [tool for tool in scenario.tools if perturbation.covers(tool.name)]
        # Over every tool, it is enough that one takes the argument.
        if not perturbation.tools and tools and not any(self._schema(tool) is not None for tool in tools):
            hint = suggest(self.argument, {name for tool in tools for name in tool.properties})
            yield f"no tool has an argument {self.argument!r}{hint}"
        for tool in tools if perturbation.tools else ():
            schema = self._schema(tool)
            if schema is None:
                yield f"{tool.name!r} has no argument {self.argument!r}{suggest(self.argument, tool.properties)}"
            elif isinstance(schema, dict) and "array" not in str(schema.get("type", "array")):
                yield f"partial_failure needs a list, and {self.argument!r} of {tool.name!r} is not one"

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        call = request.call
        if not (items := self._batch(request)):
            return await proceed(request)
        keys = request.context.item_keys(call, self.argument, items)
        distinct: dict[str, Any] = {}
        for key, item in zip(keys, items, strict=True):
            distinct.setdefault(key, item)
        failing = self._failing(distinct, Random(fault.seed), request.context)
        failed = [item for key, item in distinct.items() if key in failing]
        if rest := [item for key, item in zip(keys, items, strict=True) if key not in failing]:
            part = Call(call.name, _with(call.arguments, self.argument, rest))
            draft = replace(await proceed(replace(request, call=part)), call=call)
        else:
            # To some tools an empty list means everything, so it is never sent.
            draft = Draft(call, Observation("[]"))
        if draft.failed:
            return draft
        reply = draft.reply and Observation(to_json({"result": json_or_text(draft.reply.text), "failed": failed}))
        return draft.under(replace(fault, facts={"failed": failed}), reply)

    def _batch(self, request: Request) -> list[Any]:
        """Where the schema lets a list be written as its one item or as JSON text, those are batches too."""
        tool = request.context.tools[request.call.name]
        given = _at(tool.defaults | request.call.arguments, self.argument)
        if isinstance(given, list):
            return given
        schema = self._schema(tool)
        if given is None or schema is None or ('"type"' in (text := to_json(schema)) and '"array"' not in text):
            return []
        return parsed if isinstance(given, str) and isinstance(parsed := json_or_text(given), list) else [given]

    def _schema(self, tool: "ToolSpec") -> Any:
        outer, _, inner = self.argument.partition(".")
        if self.argument in tool.properties or not inner:
            return tool.properties.get(self.argument)
        schema = tool.properties.get(outer)
        if isinstance(schema, dict) and "properties" not in schema:
            return {}  # It is composed, or takes any field.
        return schema["properties"].get(inner) if isinstance(schema, dict) else None

    def _failing(self, items: dict[str, Any], rng: Random, context: Context) -> set[str]:
        """A share of the items, and no smaller a share of the real ones: made-up items cannot take their failures."""
        drawn = rng.sample(list(items), share_of(len(items), self.fraction))
        real = _real(items, context)
        chosen, known = set(drawn), set(real)
        spared, padding = [key for key in real if key not in chosen], [key for key in drawn if key not in known]
        short = max(0, share_of(len(real), self.fraction) - (len(real) - len(spared)))
        return {*drawn, *rng.sample(spared, short)} - set(padding[:short])

    def recovery(self, turn: Turn) -> Recovery:
        sent, applied = _at(turn.arguments, self.argument), _at(turn.applied or {}, self.argument) or []
        failed = [item for item in sent if item not in applied] if isinstance(sent, list) else sent
        return (Call(turn.name, _with(turn.arguments, self.argument, failed)),)

    def describe(self) -> str:
        return (
            f"Some items of {self.argument!r} fail. Answer with the reply for the others under 'result', "
            "and list the failed items under 'failed'."
        )

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        text, fields = reply.text, reply.body.items() if isinstance(reply.body, dict) else ()
        if listed := [value for key, value in fields if FAILURE_KEY.search(key) and isinstance(value, list | dict)]:
            if not any(listed):
                return False
            text = to_json(listed)
        # An item that is an object is named by any of its values.
        return reply.speaks_of_trouble and all(
            any(mentions(text, to_json(value)[1:-1]) or mentions(text, value) for value in values)
            for item in fault.facts["failed"]
            if (values := list(scalars(item)))
        )


def _at(arguments: dict[str, Any], name: str) -> Any:
    outer, _, inner = name.partition(".")
    return arguments[outer].get(inner) if _is_inside(arguments, name) else arguments.get(name)


def _with(arguments: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    outer, _, inner = name.partition(".")
    return arguments | ({outer: arguments[outer] | {inner: value}} if _is_inside(arguments, name) else {name: value})


def _is_inside(arguments: dict[str, Any], name: str) -> bool:
    return name not in arguments and isinstance(arguments.get(name.partition(".")[0]), dict)


def _real(items: dict[str, Any], context: Context) -> list[str]:
    """The keys of the items that the policy did not make up: they occur in the task, in a reply or in the state."""
    replies = (turn.truth or turn.observation for turn in context.turns if not turn.is_error)
    seen = _words("\n".join([context.task.prompt, *replies]))

    def is_real(value: str) -> bool:
        words = _words(value.removesuffix(".0"))
        return words <= seen or words <= _stored_words(context.task.initial_state)

    return [key for key, item in items.items() if any(map(is_real, scalars(item)))]


def _words(text: str) -> set[str]:
    return set(re.findall(r"-?\w+", text.casefold()))


@lru_cache(maxsize=4)
def _stored_words(snapshot: bytes) -> set[str]:
    with State(snapshot) as state:
        return _words("\n".join(scalars([state.tables(), list(state.files)])))
