"""Seeds from traces. Values that the prompt gave become variables, and those read from replies become columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import Call, to_json
from simrl.core.errors import Place
from simrl.core.state import Row, State, quote
from simrl.core.status import reads_as_error
from simrl.core.traces import Trace
from simrl.expansion.dry_runs import DryRunner
from simrl.expansion.plans import (
    Column,
    Plan,
    Replies,
    Unfit,
    columns_in,
    generalized,
    leaves,
    mentions,
    word_pattern,
)
from simrl.expansion.seeds import Seed, is_common_knowledge, seed_state, with_value_pools
from simrl.expansion.states import state_variables
from simrl.expansion.verifiers import bind
from simrl.scenario.schema import Scenario, TaskSpec, ToolSpec
from simrl.scenario.targets import writes
from simrl.scenario.tasks import draw_task
from simrl.scenario.variables import Choice, Lookup, placeholders

_TRIAL_DRAWS = 20


@dataclass(frozen=True)
class Reading:
    """A trace, with its particulars taken out."""

    place: Place
    prompt: str
    plan: Plan
    values: dict[str, Any]
    arguments: dict[str, str]
    """For each variable, the argument that it was passed as."""
    source: TaskSpec | None
    """The task that it was recorded on, if the scenario has that."""

    @property
    def family(self) -> str:
        return self.source.id if self.source else "_".join(dict.fromkeys(call.name for call in self.plan.calls))


def read(trace: Trace, scenario: Scenario) -> Reading:
    tools = scenario.tools_by_name
    exchanges = [
        each
        for each in trace.exchanges
        if not (reads_as_error(each.observation) if each.is_error is None else each.is_error)
    ]
    if not exchanges or not trace.prompt.strip():
        raise Unfit("it needs a prompt and a call that succeeded")
    for call in (exchange.call for exchange in exchanges):
        if call.name not in tools or not isinstance(call.arguments, dict):
            raise Unfit(f"the scenario has no tool that takes its call to {call.name!r}")

    def is_told(value: Any) -> bool:
        return type(value) in (str, int, float) and value != "" and bool(re.search(word_pattern(value), trace.prompt))

    def is_known(value: Any) -> bool:
        return is_common_knowledge(value, scenario) or mentions(trace.prompt, value)

    recorded = Plan(tuple(exchange.call for exchange in exchanges))
    observations = [exchange.observation for exchange in exchanges]
    plan, replies = generalized(recorded, observations, lambda value: all(map(is_known, leaves(value))))
    source = next((task for task in scenario.tasks if task.id == trace.task), None)
    # These names are taken.
    values: dict[str, Any] = dict.fromkeys(
        [*scenario.vars, *(source.vars if source else ()), *placeholders(trace.prompt)]
    )
    names: dict[Any, str] = {}
    arguments = {}
    for argument, value in ((k, v) for call in plan.calls for k, each in call.arguments.items() for v in leaves(each)):
        if not is_known(value):
            raise Unfit(f"its {argument} is neither in the prompt nor the whole of a column that was read before")
        if is_told(value) and value not in names:
            names[value] = bind(values, re.sub(r"\W", "_", argument), value)
            arguments[names[value]] = argument
    calls = tuple(Call(call.name, _with_variables(call.arguments, names)) for call in plan.calls)
    is_question = all(_only_reads(tools[call.name]) for call in calls)
    return Reading(
        trace.place,
        _template(trace.prompt, names, replies),
        Plan(calls, _answer(trace, replies) if is_question else ""),
        {name: values[name] for name in arguments},
        arguments,
        source,
    )


def grouped(readings: Sequence[Reading]) -> Iterator[tuple[str, list[Reading]]]:
    """Traces that did the same thing are one seed. Each comes with a name for it."""
    groups: dict[tuple[str, str], list[Reading]] = {}
    for reading in readings:
        groups.setdefault((reading.family, repr(reading.plan)), []).append(reading)
    names: dict[str, Any] = {}
    for (family, _), group in groups.items():
        yield bind(names, family, None), group


async def trace_seed(runner: DryRunner, name: str, group: Sequence[Reading]) -> Seed:
    scenario, first = runner.scenario, group[0]
    spec = TaskSpec.model_construct(id=name, prompt=first.prompt, state=first.source.state if first.source else None)
    in_state = state_variables(seed_state(scenario, spec))
    inherited = {key: v for key, v in (first.source.vars if first.source else {}).items() if key in in_state}
    spec = spec.model_copy(update={"vars": inherited})
    with State(draw_task(scenario, spec, 0).initial_state) as state:
        tables = state.tables()
    variables = {
        variable: _source(argument, [reading.values[variable] for reading in group], tables)
        for variable, argument in first.arguments.items()
    }
    spec = spec.model_copy(update={"vars": inherited | variables})
    wordings = tuple(dict.fromkeys(reading.prompt for reading in group))
    split = first.source.split if first.source else None
    seed = Seed(spec, first.plan, wordings, first.family, split, bool(first.plan.answer), follows_state=True)
    for number in range(_TRIAL_DRAWS):
        with suppress(Unfit):
            return await with_value_pools(seed, runner, draw_task(scenario, spec, number))
    raise Unfit("on the scenario's states, the twin's replies lack what its calls need")


def _only_reads(tool: ToolSpec) -> bool:
    return not any(map(writes, tool.sql)) if tool.sql else bool(tool.read_only)


def _with_variables(data: Any, names: dict[Any, str]) -> Any:
    if isinstance(data, dict):
        return {key: _with_variables(item, names) for key, item in data.items()}
    if isinstance(data, list):
        return [_with_variables(item, names) for item in data]
    return f"{{{names[data]}}}" if data in names and not isinstance(data, bool) else data


def _template(prompt: str, names: dict[Any, str], replies: Replies) -> str:
    # The longest first, since one value may be part of another.
    for value in sorted(names, key=lambda value: -len(to_json(value))):
        prompt, found = re.subn(word_pattern(value), f"{{{names[value]}}}", prompt)
        if found != 1:
            raise Unfit(f"its prompt does not name its {names[value]} exactly once")
    # As in "issue 3, the broken login page": with another id, the rest would be untrue.
    particulars = (cell for cell in leaves(list(replies)) if type(cell) in (int, float) or " " in str(cell))
    if any(mentions(prompt, cell) for cell in particulars):
        raise Unfit("its prompt describes a row by a value that no call passes")
    return prompt


def _answer(trace: Trace, replies: Replies) -> Column:
    """The one column of the last reply that the answer repeats and the prompt does not."""
    found = [
        Column(index, name, single=len(cells) == 1)
        for index, name, cells in columns_in(replies)
        if index == len(replies) - 1 and all(mentions(trace.answer, c) and not mentions(trace.prompt, c) for c in cells)
    ]
    if len(found) != 1:
        raise Unfit("it only reads, and its answer is not one whole column of the last reply")
    return found[0]


def _source(argument: str, seen: list[Any], tables: dict[str, list[Row]]) -> Choice | Lookup:
    """The one column that the argument is named after, or else the values that the traces passed."""
    named = [
        (table, column)
        for table, rows in tables.items()
        for column in (rows[0] if rows else ())
        if argument.removesuffix("s") in (column.removesuffix("s"), f"{table.removesuffix('s')}_{column}")
        and any(type(row[column]) is type(seen[0]) for row in rows)
    ]
    # A key is also named by the columns that refer to it.
    named = [(table, column) for table, column in named if column == "id"] or named
    if len(named) != 1:
        return Choice(choices=tuple(dict.fromkeys(seen)))
    table, column = map(quote, named[0])
    return Lookup(sql=f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY 1")
