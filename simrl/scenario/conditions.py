"""What a perturbation may read of a call: `:name` in its SQL, and `{args.NAME}` and `{retry_after}` in its texts."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from simrl.core.calls import to_json
from simrl.core.errors import Problem, suggest
from simrl.core.state import SqlError, State
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.sameness import declared, with_numbers
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tools import sql_names

RETRY_AFTER = "retry_after"

_ARGUMENT = re.compile(r"\{args\.([\w.-]+)\}")
_BOUND = re.compile(r":(\w+)")


def query_of(when: str) -> str:
    """It gives a row if the condition holds."""
    return f"SELECT 1 WHERE ({when}\n)"


@lru_cache(maxsize=256)
def reads_state(when: str) -> bool:
    with State() as empty:
        try:
            empty.query(f"EXPLAIN {query_of(when)}", dict.fromkeys(_BOUND.findall(when)))
        except SqlError:
            return True
    return "simrl_files" in when.lower()


def depends_on_state(perturbation: Perturbation) -> bool:
    return perturbation.when is not None and reads_state(perturbation.when)


def bindings(sql: str, tool: ToolSpec, arguments: dict[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that the tool declares hides a variable of its name. What this call does not have is NULL."""
    values = {**variables, **sql_names(dict.fromkeys(tool.properties) | with_numbers(tool, declared(tool, arguments)))}
    return {name: values.get(name) for name in _BOUND.findall(sql)}


def argument_values(text: str, tool: ToolSpec, arguments: dict[str, Any]) -> dict[str, Any]:
    """By placeholder. An argument that this call does not have is null."""
    given = declared(tool, arguments)
    return {f"args.{name}": given.get(name) for name in _ARGUMENT.findall(text)}


def condition_problems(perturbation: Perturbation, scenario: Scenario) -> Iterator[Problem]:
    """All but those of its SQL, which needs a task's state."""
    tools = [tool for tool in scenario.tools if perturbation.covers(tool.name)]
    if perturbation.until and not tools:
        cause = "a call that ends it is never hit by it, which leaves no tool to hit; name others under `tools`"
        yield Problem(cause, perturbation.place("lasts"))
    known = {name for tool in tools for name in tool.properties}
    has_variable = RETRY_AFTER in scenario.vars or any(RETRY_AFTER in task.vars for task in scenario.tasks)
    # An instruction is not checked: it may hold braces for a world model to fill in.
    texts = {
        "effect": " ".join(perturbation.effect.templates if perturbation.effect else ()),
        "recovery": to_json([step.arguments for step in perturbation.recovery_calls]),
    }
    for key, text in texts.items():
        for name in dict.fromkeys(_ARGUMENT.findall(text)):
            if name not in known and all(tool.properties or "properties" in tool.parameters for tool in tools):
                cause = f"none of its tools has an argument {name!r}{suggest(name, known)}"
                yield Problem(cause, perturbation.place(key))
        if f"{{{RETRY_AFTER}}}" in text and not (perturbation.seconds or has_variable):
            cause = "{retry_after} is the seconds that are left, so the perturbation needs `lasts: {seconds: N}`"
            yield Problem(cause, perturbation.place(key))
    yield from _recovery_problems(perturbation, scenario)


def _recovery_problems(perturbation: Perturbation, scenario: Scenario) -> Iterator[Problem]:
    required = {tool.name: tool.parameters.get("required", ()) for tool in builtin_tools(scenario)}
    required |= {tool.name: tool.required for tool in scenario.tools}
    for step in perturbation.recovery_calls:
        if step.name not in required:
            yield Problem(f"there is no tool {step.name!r}{suggest(step.name, required)}", step.place("name"))
        elif missing := [name for name in required[step.name] if name not in step.arguments]:
            yield Problem(f"{step.name} needs the argument {missing[0]!r}", step.place())
