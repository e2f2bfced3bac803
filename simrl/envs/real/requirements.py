"""What a scenario must say before its real server is used. Nothing here starts or calls one."""

import shutil
from collections.abc import Iterator

from simrl.core.errors import InputError, Problem
from simrl.core.state import State
from simrl.envs.real.launch import command_line
from simrl.scenario.checks import FileCheck, SqlCheck, UnchangedCheck
from simrl.scenario.real import Real
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import draw_task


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


def blind_checks(scenario: Scenario, real: Real) -> Iterator[Problem]:
    """Checks that would read the initial state whatever the server did, and so grade every episode alike."""
    if real.snapshot:
        return
    for spec in scenario.tasks:
        task = draw_task(scenario, spec, seed=0)
        with State(task.image) as state:
            has_tables = bool(state.tables())
        for check in task.checks:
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
