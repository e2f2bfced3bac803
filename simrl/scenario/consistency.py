"""Mistakes that only show across the parts of a scenario: unknown names, bad schemas, SQL that cannot run."""

import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from simrl.core.errors import InputError, Place, Problem, suggest
from simrl.core.state import SqlError, State
from simrl.scenario.builtin_tools import WAIT, builtin_tools
from simrl.scenario.checks import CalledCheck, Check, SqlCheck, UnchangedCheck, simple_checks
from simrl.scenario.code import Code
from simrl.scenario.conditions import condition_problems, query_of
from simrl.scenario.dialects import schema_faults
from simrl.scenario.parameters import SCHEMA_MARKS, Keys
from simrl.scenario.real import RealPython
from simrl.scenario.schema import CallStep, Scenario, TaskSpec, ToolSpec
from simrl.scenario.targets import writes
from simrl.scenario.tasks import Task, draw_task, is_fixed
from simrl.scenario.tools import method_name, sql_names

_ALWAYS_DRAWN = 100


def inconsistencies(
    scenario: Scenario,
    broken_tools: Collection[str] = (),
    broken_perturbations: Collection[str] = (),
    *,
    run_sql: bool = True,
    unknown_checks: Collection[str] = (),
) -> Iterator[Problem]:
    """What is broken was cut from the scenario for its own mistakes, and may still be referred to.

    `unknown_checks` names the tasks that may have lost their checks, or their grader, in that way.
    """
    known = {tool.name for tool in scenario.tools} | set(broken_tools)
    for names, place in _tool_references(scenario):
        for name in names:
            if known and name not in known:
                brackets = f"; a perturbation on all {name} has `tools: {name}`, with no brackets"
                hint = brackets if name in ("reads", "writes") else suggest(name, known)
                yield Problem(f"there is no tool {name!r}{hint}", place)
    for tool in scenario.tools:
        if any(tool.name == built_in.name for built_in in builtin_tools(scenario)):
            cause = f"simrl offers its own tool {tool.name!r} in this scenario; rename this one, or leave it out"
            yield Problem(cause, tool.place())
    sound = []
    for tool in scenario.tools:
        yield from (problems := list(schema_problems(tool)))
        sound += [] if problems else [tool]
    for perturbation in scenario.perturbations:
        causes = perturbation.effect.problems(perturbation, scenario) if perturbation.effect else ()
        yield from (Problem(cause, perturbation.place("effect")) for cause in causes)
        yield from condition_problems(perturbation, scenario)
    perturbations = {perturbation.name for perturbation in scenario.perturbations} | set(broken_perturbations)
    for demonstration in scenario.demonstrations:
        if (name := demonstration.perturbation or "") and name not in perturbations:
            cause = f"there is no perturbation {name!r}{suggest(name, perturbations)}"
            yield Problem(cause, demonstration.place("perturbation"))
        # Those of a tool that was removed or left out are simply not shown.
        if demonstration.name not in known and get_close_matches(demonstration.name, known, cutoff=0.9):
            cause = f"there is no tool {demonstration.name!r}{suggest(demonstration.name, known)}"
            yield Problem(cause, demonstration.place())
    for code in filter(None, (scenario.teacher, scenario.environment)):
        yield from _code_problems(code, ())
    if isinstance(scenario.real, RealPython) and (problems := list(_backend_problems(scenario.real.python))):
        yield from problems
        unknown_checks = [task.id for task in scenario.tasks]
    if scenario.twin:
        yield from _code_problems(scenario.twin, sound)
    if run_sql:
        yield from _task_problems(scenario, sound, known, unknown_checks)


def schema_problems(tool: ToolSpec) -> Iterator[Problem]:
    label, place = f"tool {tool.name!r}", tool.place("parameters")
    if tool.parameters and not SCHEMA_MARKS & tool.parameters.keys():
        name = next(iter(tool.parameters))
        held = "bare properties" if isinstance(tool.parameters[name], dict) else "example values"
        form = f"{{type: object, properties: {{{name}: {{type: ...}}}}}}"
        yield Problem(f"{label}: its parameters are {held}, not a JSON Schema; write {form}", place)
        return
    faults = [
        Problem(
            f"{label}: {'.'.join(map(str, (key, *keys)))} is not valid JSON Schema: {cause}",
            _place_in(schema, keys) or tool.place(key),
        )
        for key, schema in (("parameters", tool.parameters), ("output_schema", tool.output_schema or {}))
        for keys, cause in schema_faults(schema)
    ]
    yield from faults
    if faults:
        return
    if "object" not in tool.parameters.get("type", "object"):
        yield Problem(f"{label}: arguments are named, so its parameters must have `type: object`", place)
    required = tool.required
    for name in (name for name in required if name not in tool.properties):
        for meant in get_close_matches(name, tool.properties.keys() - set(required), 1, 0.8):
            yield Problem(
                f"{label} requires {name!r}, which is not one of its properties; did you mean {meant!r}?", place
            )


def _place_in(value: Any, keys: Keys) -> Place | None:
    place = None
    for key in keys:
        place = value.places[key] if hasattr(value, "places") else place
        value = value[key]
    return place


def _tool_references(scenario: Scenario) -> Iterator[tuple[Iterable[str], Place | None]]:
    may_wait = WAIT in builtin_tools(scenario)
    for perturbation in scenario.perturbations:
        yield perturbation.tools or (), perturbation.place("tools")
        yield perturbation.until, perturbation.place("lasts")
    for task in scenario.tasks:
        yield task.tools or (), task.place("tools")
        yield from (([c.called], c.place()) for c in simple_checks(task.all_checks) if isinstance(c, CalledCheck))
        steps = (step for step in task.solution or () if isinstance(step, CallStep))
        yield from (([step.name], step.place()) for step in steps if not (may_wait and step.name == WAIT.name))


def _code_problems(code: Code, tools: Iterable[ToolSpec]) -> Iterator[Problem]:
    """Whether the code loads, and has a method that fits each of the tools that has no SQL."""
    try:
        twin = code.load()
    except InputError as error:
        yield from error.problems
        return
    for tool in (tool for tool in tools if not tool.sql):
        name = method_name(tool.name)
        if not callable(getattr(twin, name, None)):
            yield Problem(f"tool {tool.name!r} has no sql, and the twin has no method {name!r}", tool.place())
        elif inspect.isfunction(method := inspect.getattr_static(twin, name, None)) and (
            tool.properties or "properties" in tool.parameters
        ):
            fewest = [key for key in tool.properties if key in tool.defaults or key in tool.required]
            try:
                for arguments in (tool.properties, fewest):
                    inspect.signature(method).bind(None, **dict.fromkeys(arguments))
            except TypeError as error:
                place = Place(method.__code__.co_filename, method.__code__.co_firstlineno)
                yield Problem(f"{name} cannot take every call that its tool's parameters allow: {error}", place)


def _backend_problems(code: Code) -> Iterator[Problem]:
    try:
        backend = code.load()
    except InputError as error:
        yield from error.problems
        return
    if not (inspect.isclass(backend) and all(callable(getattr(backend, name, None)) for name in ("reset", "call"))):
        cause = f"real.python: {code.name} must be a class with the methods reset(task) and call(call)"
        yield Problem(cause, Place(code.file))


def _task_problems(
    scenario: Scenario, tools: list[ToolSpec], known: Collection[str], unknown_checks: Collection[str]
) -> Iterator[Problem]:
    """Draw each task once, and have SQLite compile every statement against its state."""
    for spec in _sample(scenario) or [TaskSpec.model_construct(id="")]:
        try:
            task = draw_task(scenario, spec, seed=0)
        except InputError as error:
            yield from error.problems
            continue
        if spec.id and not (task.checks or spec.id in unknown_checks or scenario.has_grader):
            yield Problem(f"task {task.id!r} needs checks: with none, every episode would succeed", spec.place())
        if task.user and task.user.goal and (last := max(spec.checks_after_turn, default=0)) > task.limits.turns:
            late = f"task {task.id!r} has checks after turn {last}, and limits.turns is {task.limits.turns}"
            yield Problem(late, spec.place("checks_after_turn"))
        offered = {tool.name for tool in task.tools}
        with State(task.initial_state) as state:
            for tool in (tool for tool in tools if tool.name in offered):
                for sql in tool.sql:
                    if cause := _compile(state, sql, sql_names(dict.fromkeys(tool.properties)), "argument"):
                        yield Problem(f"tool {tool.name!r}: {cause}", tool.place("sql"))
            yield from _perturbation_sql(scenario, task, state)
            for check in simple_checks(task.checks):
                if query := _sql_of(check):
                    cause = "it may only read" if writes(query) else _compile(state, query, task.vars, "variable")
                    if cause:
                        yield Problem(f"check: {cause}", check.place())
        yield from _call_problems(task, spec, scenario, known)


def _perturbation_sql(scenario: Scenario, task: Task, state: State) -> Iterator[Problem]:
    offered = {tool.name for tool in task.tools}
    for perturbation in scenario.perturbations:
        statements = [("effect", sql) for sql in (perturbation.effect.statements if perturbation.effect else ())]
        statements += [("when", query_of(perturbation.when))] if perturbation.when else []
        tools = [tool for tool in scenario.tools if perturbation.covers(tool.name)] if statements else []
        if any(tool.name in offered for tool in tools):
            values = task.vars | sql_names({name: None for tool in tools for name in tool.properties})
            for key, sql in statements:
                if cause := _compile(state, sql, values, "argument or variable"):
                    yield Problem(f"{key}: {cause}", perturbation.place(key))


def _sample(scenario: Scenario) -> list[TaskSpec]:
    """Of thousands of tasks, most differ from an earlier one only in values. `simrl check` still plays them all."""
    forms: dict[Any, TaskSpec] = {}
    for index, spec in enumerate(scenario.tasks):
        is_one_of_many = index >= _ALWAYS_DRAWN and is_fixed(scenario, spec)
        forms.setdefault(_form(spec) if is_one_of_many else index, spec)
    return list(forms.values())


def _form(spec: TaskSpec) -> tuple[Any, ...]:
    """All that decides whether a task's SQL compiles and its calls can be made."""
    tables = spec.state.tables.items() if spec.state else ()
    columns = [(name, *{key: None for row in rows for key in row}) for name, rows in tables if isinstance(rows, list)]
    checks = [
        _sql_of(c) or ((c.called, c.times, *c.arguments) if isinstance(c, CalledCheck) else "")
        for c in simple_checks(spec.all_checks)
    ]
    return spec.tools, spec.state and spec.state.ddl, tuple(columns), tuple(spec.vars), tuple(checks)


def _sql_of(check: Check) -> str | None:
    return check.sql if isinstance(check, SqlCheck) else check.unchanged if isinstance(check, UnchangedCheck) else None


def _call_problems(task: Task, spec: TaskSpec, scenario: Scenario, known: Collection[str]) -> Iterator[Problem]:
    """Checks that ask for a call which no policy could make."""
    tools = scenario.tools_by_name
    offered = {tool.name for tool in task.tools}
    for check in (check for check in simple_checks(task.checks) if isinstance(check, CalledCheck)):
        if (tool := tools.get(check.called)) is None:
            if spec.generator and known and check.called not in known:
                yield Problem(f"there is no tool {check.called!r}{suggest(check.called, known)}", check.place())
        elif tool.name not in offered and check.times != 0 and check in task.checks:
            yield Problem(f"task {task.id!r} does not offer {tool.name!r}; add it to the task's tools", check.place())
        else:
            for name in (name for name in check.arguments if tool.properties and name not in tool.properties):
                yield Problem(f"{tool.name!r} has no argument {name!r}{suggest(name, tool.properties)}", check.place())


def _compile(state: State, sql: str, values: Mapping[str, Any], noun: str) -> str | None:
    for name in values:
        if pasted := re.search(rf"\{{{re.escape(name)}\}}|'%?:{re.escape(name)}%?'", sql):
            return f"values are bound, never pasted into SQL: write :{name} for {pasted[0]}, without quotes"
    try:
        state.query(f"EXPLAIN {sql}", values)
    except SqlError as error:
        if unbound := re.search(r"binding parameter :?(\w+)", str(error)):
            return f"there is no {noun} {unbound[1]!r}{suggest(unbound[1], values)}"
        if "has no name" in str(error):
            return f"write :name for each {noun}, not ?"
        if "one statement at a time" in str(error):
            return "one statement at a time; a tool may have a list of them"
        return str(error)
    if twice := _repeated_column(state, sql, values):
        return f"two columns are named {twice!r}; rename one with AS"
    return None


def _repeated_column(state: State, sql: str, values: Mapping[str, Any]) -> str | None:
    """Found without running the query: in a subquery, SQLite calls a second `id` `id:1`."""
    no_rows = f"SELECT * FROM ({sql.rstrip().rstrip(';')}\n) LIMIT 0"
    try:
        (names,) = state.query(f"SELECT shown.* FROM (SELECT 1) LEFT JOIN ({no_rows}) AS shown", values)
    except SqlError:
        return None  # Not a query.
    return next((name for name in names if f"{name}:1" in names), None)
