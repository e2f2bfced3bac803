"""What a scenario must say before its real server is used. Nothing here starts or calls one."""

import shutil
from collections.abc import Iterable, Iterator

from simrl.core.errors import InputError, Problem
from simrl.core.state import State
from simrl.envs.backends.launch import command_line
from simrl.scenario.checks import FileCheck, SqlCheck, UnchangedCheck, simple_checks
from simrl.scenario.real import Real
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import draw_task

SEARCH_TOOLS = {
    "web_search": ("query", "queries"),
    "web_extractor": ("url",),
    "dict_memory": ("action", "key", "value"),
}
"""The tools that `real.search` answers, and their arguments."""


def launch_problems(real: Real) -> Iterator[Problem]:
    for secret in real.secrets:
        try:
            secret.reveal()
        except InputError as error:
            yield from error.problems
    if real.command and "PATH" not in real.env:
        program = command_line(real, {})[0]
        if "{" not in program and not shutil.which(real.folder / program if "/" in program else program):
            hint = "; write the command as a list, one word an entry" if " " in program else ""
            yield Problem(f"real.command: there is no program {program!r} to run{hint}", real.place("command"))


def search_problems(scenario: Scenario, real: Real) -> Iterator[Problem]:
    if real.search is None:
        return
    for tool in scenario.tools:
        known = SEARCH_TOOLS.get(tool.name)
        if known is None and not (real.command or real.url):
            yield Problem(f"real.search answers {', '.join(SEARCH_TOOLS)}, and not {tool.name!r}", tool.place())
        elif known and not (tool.properties and tool.properties.keys() <= set(known)):
            yield Problem(f"under real.search, the arguments of {tool.name} are {', '.join(known)}", tool.place())
    yield from fictional_tasks(scenario, [task for task in scenario.tasks if task.split != "train"] or scenario.tasks)


def fictional_tasks(scenario: Scenario, tasks: Iterable[TaskSpec]) -> Iterator[Problem]:
    """Those that real search would fail whatever the policy did."""
    for task in tasks:
        if (scenario.state.overridden_by(task.state) if task.state else scenario.state).world:
            cause = (
                f"task {task.id!r} asks about a fictional world, which real search cannot find; "
                "put one about the real web in its place, with `state: {world: null}`"
            )
            yield Problem(cause, task.place())


def blind_checks(scenario: Scenario, real: Real) -> Iterator[Problem]:
    """Checks that would read the initial state whatever the server did, and so grade every episode alike."""
    if real.snapshot or real.search:
        return
    for spec in scenario.tasks:
        task = draw_task(scenario, spec, seed=0)
        with State(task.initial_state) as state:
            has_tables = bool(state.tables())
        for check in simple_checks(task.checks):
            if not isinstance(check, SqlCheck | UnchangedCheck | FileCheck):
                continue
            # With no tables, SQL can only be reading the files, through a view.
            on_files = isinstance(check, FileCheck) or (not has_tables and real.uses("workdir"))
            placeholder = "workdir" if on_files else "database"
            if not real.uses(placeholder):
                remedy = "" if real.url else f'pass "{{{placeholder}}}" in real.command or real.env, or '
                yield Problem(
                    f"task {spec.id!r} checks state that cannot be read from the real server; "
                    f"{remedy}name a call that reads it, as real.snapshot",
                    check.place() or spec.place(),
                )
                break
