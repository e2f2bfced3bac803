"""Mistakes that only show across the parts of a scenario: unknown names, bad schemas, SQL that cannot run."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from jsonschema.exceptions import SchemaError
from referencing.exceptions import Unresolvable

from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.state import SqlError, State
from simrl.scenario.checks import CalledCheck, SqlCheck, UnchangedCheck
from simrl.scenario.effects import Paginate, PartialFailure
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import CallStep, Scenario, TaskSpec, ToolSpec
from simrl.scenario.tasks import draw_task
from simrl.scenario.tools import check_schema, method_name


def inconsistencies(
    scenario: Scenario, broken_tools: Collection[str] = (), *, run_sql: bool = True
) -> Iterator[Problem]:
    known = {tool.name for tool in scenario.tools} | set(broken_tools)
    for names, place in _tool_references(scenario):
        for name in names:
            if known and name not in known:
                yield Problem(f"there is no tool {name!r}{suggest(name, known)}", place)
    for tool in scenario.tools:
        yield from _schema_problems(tool)
    for perturbation in scenario.perturbations:
        yield from _effect_problems(perturbation, scenario)
    perturbations = {perturbation.name for perturbation in scenario.perturbations}
    for demonstration in scenario.demonstrations:
        if (name := demonstration.perturbation or "") and name not in perturbations:
            cause = f"there is no perturbation {name!r}{suggest(name, perturbations)}"
            yield Problem(cause, demonstration.place("perturbation"))
    yield from _code_problems(scenario)
    if run_sql:
        yield from _sql_problems(scenario)


def _tool_references(scenario: Scenario) -> Iterator[tuple[Iterable[str], Place | None]]:
    for perturbation in scenario.perturbations:
        yield perturbation.tools or (), perturbation.place("tools")
    for task in scenario.tasks:
        yield task.tools or (), task.place("tools")
        yield from (([check.called], check.place()) for check in task.checks if isinstance(check, CalledCheck))
        yield from (([step.name], step.place()) for step in task.solution or () if isinstance(step, CallStep))


def _schema_problems(tool: ToolSpec) -> Iterator[Problem]:
    for key, schema in (("parameters", tool.parameters), ("output_schema", tool.output_schema)):
        try:
            check_schema(schema or {})
        except SchemaError as error:
            path = ".".join(map(str, [key, *error.absolute_path]))
            yield Problem(f"tool {tool.name!r}: {path} is not JSON Schema: {error.message}", tool.place(key))
        except Unresolvable as error:
            yield Problem(f"tool {tool.name!r}: the $ref {error.ref!r} is not inside {key}", tool.place(key))


def _effect_problems(perturbation: Perturbation, scenario: Scenario) -> Iterator[Problem]:
    effect, place = perturbation.effect, perturbation.place("effect")
    tools = [tool for tool in scenario.tools if perturbation.covers(tool.name)]
    if isinstance(effect, PartialFailure):
        lacking = [tool for tool in tools if effect.argument not in tool.properties]
        # Over every tool, it is enough that one takes the argument.
        for tool in lacking if perturbation.tools or len(lacking) == len(tools) else ():
            hint = suggest(effect.argument, tool.properties)
            yield Problem(f"{tool.name!r} has no argument {effect.argument!r}{hint}", place)
        for tool in tools if perturbation.tools else ():
            schema = tool.properties.get(effect.argument)
            if isinstance(schema, dict) and "array" not in schema.get("type", "array"):
                yield Problem(
                    f"partial_failure needs a list, and {effect.argument!r} of {tool.name!r} is not one",
                    place,
                )
    if isinstance(effect, Paginate):
        for other in scenario.perturbations[: scenario.perturbations.index(perturbation)]:
            differs = isinstance(other.effect, Paginate) and other.effect.cursor_argument != effect.cursor_argument
            if differs and any(other.covers(tool.name) for tool in tools):
                yield Problem(f"{other.name!r} pages the same tool with another cursor_argument", place)


def _code_problems(scenario: Scenario) -> Iterator[Problem]:
    try:
        if scenario.teacher:
            scenario.teacher.load()
        twin = scenario.twin.load() if scenario.twin else None
    except InputError as error:
        yield from error.problems
        return
    for tool in scenario.tools if twin else ():
        if not tool.sql and not callable(getattr(twin, method_name(tool.name), None)):
            cause = f"tool {tool.name!r} has no sql, and the twin has no method {method_name(tool.name)!r}"
            yield Problem(cause, tool.place())


def _sql_problems(scenario: Scenario) -> Iterator[Problem]:
    """Draw each task once, and have SQLite compile every statement against its state."""
    for spec in scenario.tasks or [TaskSpec.model_construct(id="")]:
        try:
            task = draw_task(scenario, spec, seed=0)
        except InputError as error:
            yield from error.problems
            continue
        offered = {tool.name for tool in task.tools}
        with State(task.image) as state:
            for tool in (tool for tool in scenario.tools if tool.name in offered):
                for sql in tool.sql:
                    if cause := _compile(state, sql, dict.fromkeys(tool.properties), "argument"):
                        yield Problem(f"tool {tool.name!r}: {cause}", tool.place("sql"))
            for check in task.checks:
                if isinstance(check, SqlCheck | UnchangedCheck):
                    sql = check.sql if isinstance(check, SqlCheck) else check.unchanged
                    if cause := _compile(state, sql, task.vars, "variable"):
                        yield Problem(f"check: {cause}", check.place())


def _compile(state: State, sql: str, values: Mapping[str, Any], noun: str) -> str | None:
    for name in values:
        if re.search(rf"\{{{re.escape(name)}\}}", sql):
            return f"values are bound, never pasted into SQL: write :{name} for {{{name}}}, without quotes"
    try:
        state.query(f"EXPLAIN {sql}", values)
    except SqlError as error:
        if unbound := re.search(r"binding parameter :?(\w+)", str(error)):
            return f"there is no {noun} {unbound[1]!r}{suggest(unbound[1], values)}"
        if "one statement at a time" in str(error):
            return "one statement at a time; a tool may have a list of them"
        return (
            "SQL may not attach files, set pragmas or control transactions"
            if "authorized" in str(error)
            else str(error)
        )
    return None
