"""Probes: an episode's calls again, as a policy makes them once a fault has confused it.

A solution meets no error, so its trace cannot show whether a simulator refuses what the real system does.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from simrl.core.calls import Call
from simrl.core.episode import Episode, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.envs.protocol import Environment
from simrl.scenario.dialects import validator, violation
from simrl.scenario.schema import Scenario, ToolSpec
from simrl.scenario.tasks import Task

_MOST_CALLS = 20
_MOST_WRONG_FORMS = 4
_NO_SUCH = "no-such"
_FAR = 987_654


def probe_calls(scenario: Scenario, turns: Sequence[Turn]) -> dict[str, list[Call]]:
    """By the probe's name. Each ends with the episode's reads, which show what the other calls left behind."""
    tools = scenario.tools_by_name
    made = (turn for turn in turns if turn.name in tools and isinstance(turn.arguments, dict))
    calls = [Call(turn.name, turn.arguments) for turn in islice(made, _MOST_CALLS)]
    reads = [call for call in calls if tools[call.name].only_reads]
    wrong = [[*islice(_wrong_forms(call, tools[call.name]), _MOST_WRONG_FORMS), call] for call in calls]
    probes = {
        "repeated": [call for call in calls for _ in range(2)],
        "reordered": calls[::-1],
        "wrong": [call for forms in wrong for call in forms],
    }
    return {name: probe + reads for name, probe in probes.items() if probe != calls}


async def run_probe(environment: Environment, task: Task, calls: Sequence[Call]) -> Episode:
    """With no fault, no limit on calls and no grade. If the system fails, the turns before that are kept."""
    turns, failure = [], None
    try:
        await environment.reset(task.under(()))
        for call in calls:
            turns.append(await environment.step(call))
    except EnvironmentFailure as error:
        failure = str(error)
    return Episode(task.id, task.seed, task.prompt, "env_failure" if failure else "done", tuple(turns), failure=failure)


def _wrong_forms(call: Call, tool: ToolSpec) -> Iterator[Call]:
    """With one value that names nothing. A call that broke the schema would never reach the system."""
    schema = validator(tool.parameters)
    return (Call(call.name, form) for form in _with_one_wrong(call.arguments) if not violation(schema, form))


def _with_one_wrong(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key, item in value.items() for wrong in _with_one_wrong(item))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in _with_one_wrong(value[0]))
    elif isinstance(value, str):
        # Only ever added to, and after a slash in a path or a URL, so that it stays in that folder and on that host.
        yield f"{value.rstrip('/')}/{_NO_SUCH}" if "/" in value else f"{value}-{_NO_SUCH}"
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield value + _FAR
