"""What a task's solution does when nothing goes wrong, as found by running it on the twin."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from simrl.core.calls import Call, json_or_text, to_json
from simrl.core.content import mentions, scalars
from simrl.envs.twin import Twin, twin_at
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Script, Task

_MOST_LOOKS_TRIED = 8
_GUESSES: dict[str, Any] = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


@dataclass(frozen=True)
class Stop:
    """One call of the solution."""

    call: Call
    writes: bool
    teaches: frozenset[str] = frozenset()
    """The values that later calls or the answer use, and that an agent first reads in this call's reply."""
    look: Call | None = None
    """For a write, a read whose reply shows whether it was carried out."""
    is_worked_out: bool = False
    """It has a value that stands in no prompt, schema or reply, and so may rest on all the replies before it."""


async def route_of(scenario: Scenario, task: Task) -> list[Stop]:
    """With no twin, only the calls are known, and which of them are declared to write."""
    solution, tools = task.solution or Script(), scenario.tools_by_name
    calls = [call for call in solution.calls if call.name in tools]
    if not scenario.has_twin:
        return [Stop(call, call.name in tools and tools[call.name].only_reads is not True) for call in solution.calls]
    async with twin_at(scenario, task) as twin:
        played = [await _played(twin, call, tools[call.name]) for call in calls]
        reads = [call for call, (_, wrote) in zip(calls, played, strict=True) if not wrote]
        await twin.reset(task)
        looks = [
            await _look_for(twin, call, _candidates(call, reads, task, tools)) if wrote else None
            for call, (_, wrote) in zip(calls, played, strict=True)
        ]

    stops, known, found = [], f"{task.system}\n{task.prompt}", iter(zip(played, looks, strict=True))
    user, answers = task.without_user_model().user, [step for step in solution.steps if isinstance(step, str)]
    heard = list(zip(solution.earlier_answers, user.texts if user else (), strict=False))
    for position, call in enumerate(solution.calls):
        known += "".join(f"\n{said}" for answer, said in heard if answer.after == position)
        if call.name not in tools:  # A built-in tool.
            stops.append(Stop(call, writes=False))
            continue
        (reply, wrote), look = next(found)
        used = {value for later in solution.calls[position + 1 :] for value in scalars(later.arguments)}
        used |= {value for value in scalars(json_or_text(reply)) if value and any(mentions(a, value) for a in answers)}
        used -= set(scalars(call.arguments))  # A reply that echoes them cannot be where they were learnt.
        teaches = frozenset(value for value in used if value and mentions(reply, value) and not mentions(known, value))
        given = f"{known}\n{to_json(tools[call.name].parameters)}"
        is_worked_out = not all(mentions(given, value) for value in scalars(call.arguments))
        stops.append(Stop(call, wrote, teaches, look, is_worked_out))
        known += f"\n{reply}"
    return stops


def filled(tool: ToolSpec, values: Mapping[str, Any]) -> Call | None:
    """A call whose required arguments are the values of the same names, if they are all there."""
    if all(name in values for name in tool.required):
        return Call(tool.name, {name: values[name] for name in tool.required})
    return None


def guessed(tool: ToolSpec, values: Mapping[str, Any]) -> Call:
    """As `filled`, with something of the right type for the others. For a `reason`, any text will do."""
    guesses = {name: _guess(tool.properties.get(name)) for name in tool.required}
    return Call(tool.name, {name: values.get(name, guess) for name, guess in guesses.items()})


def _guess(schema: Any) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    return next(iter(schema.get("enum", ())), _GUESSES.get(str(schema.get("type")), "needed"))


async def _played(twin: Twin, call: Call, tool: ToolSpec) -> tuple[str, bool]:
    """Its reply, and whether it wrote."""
    if (reads := tool.only_reads) is not None:
        return (await twin.call(call)).text, not reads
    before = (await twin.state()).snapshot()
    return (await twin.call(call)).text, before != (await twin.state()).snapshot()


def _candidates(write: Call, reads: Sequence[Call], task: Task, tools: Mapping[str, ToolSpec]) -> Iterator[Call]:
    """The solution's own reads, and then each tool that only reads and can be called with what the write names."""
    yield from reversed(reads)
    for tool in (tools[offered.name] for offered in task.tools if offered.name in tools):
        if tool.only_reads and (call := filled(tool, task.vars | write.arguments)) and call not in reads:
            yield call


async def _look_for(twin: Twin, write: Call, candidates: Iterable[Call]) -> Call | None:
    """Carries out the write, and gives the first of the reads whose reply it changes."""
    before = [(read, await twin.call(read)) for read in islice(candidates, _MOST_LOOKS_TRIED)]
    await twin.call(write)
    for read, reply in before:
        if await twin.call(read) != reply:
            return read
    return None
