"""The `run` check. Its command gets a sandbox of its own, so nothing that the policy left running can touch it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from simrl.core.calls import to_json
from simrl.core.errors import EnvironmentFailure, Problem
from simrl.core.state import State
from simrl.rewards.answers import listed, text_has
from simrl.sandbox.files import is_from_a_sandbox, workspace_of
from simrl.sandbox.sandbox import Refused, Sandbox, check_sandbox
from simrl.sandbox.settings import SandboxSettings
from simrl.scenario.checks import Check, RunCheck, settled, simple_checks
from simrl.scenario.real import RealShell
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import as_text

_SHOWN_CHARACTERS = 300
_OUTPUT_KB = 4096
"""No policy reads it, so a check sees far more than a call shows."""


class Commands:
    """Those of one grading. Each runs once on a state, though its mark and its reason both ask."""

    def __init__(self) -> None:
        self._objections: dict[tuple[str, State], str] = {}

    async def objection(self, check: RunCheck, state: State, scenario: Scenario) -> str:
        """What came of the command, if that is not what the check expects."""
        if (key := (check.model_dump_json(), state)) not in self._objections:
            self._objections[key] = await _objection(check, state, _settings(scenario))
        return self._objections[key]


def as_graded(task: Task, final: State) -> Task:
    """With each `without_shell` settled, by whether a real shell made these files."""
    if not any(isinstance(check, RunCheck) for check in simple_checks(task.checks)):
        return task
    return replace(task, checks=tuple(settled(check, has_shell=is_from_a_sandbox(final)) for check in task.checks))


def sandbox_problems(scenario: Scenario, checks: Iterable[Check]) -> Iterator[Problem]:
    """Why these checks' commands could not run on this machine."""
    if check := next((check for check in simple_checks(checks) if isinstance(check, RunCheck)), None):
        try:
            check_sandbox(_settings(scenario))
        except EnvironmentFailure as failure:
            yield Problem(f"this check runs a command: {failure}", check.place())


def _settings(scenario: Scenario) -> SandboxSettings:
    return scenario.real.shell if isinstance(scenario.real, RealShell) else SandboxSettings()


async def _objection(check: RunCheck, state: State, settings: SandboxSettings) -> str:
    env = {name: as_text(value) for name, value in check.env.items()}
    # With room to spare, so that a policy which filled the disk does not keep the check's own files out.
    async with Sandbox(
        settings.model_copy(update={"disk_mb": 2 * settings.disk_mb, "output_kb": _OUTPUT_KB})
    ) as sandbox:
        try:
            await sandbox.fill(workspace_of(state, check.files))
            result = await sandbox.run(["bash", "-c", check.run], check.timeout_s, env)
        except Refused as refusal:
            return f"that it could not run: {refusal}"
    expected = [] if check.prints is None else listed(check.prints)
    if result.exit_code == check.exit_code and all(text_has(result.output, text) for text in expected):
        return ""
    ending = f"no end in {check.timeout_s:g} s" if result.exit_code is None else f"exit code {result.exit_code}"
    output = result.output.strip()[-_SHOWN_CHARACTERS:]
    is_cut = len(result.output.encode()) > _OUTPUT_KB << 10
    notes = [*result.notes, *[f"over {_OUTPUT_KB >> 10} MB of output, whose middle was not read"] * is_cut]
    return ", ".join([ending, *notes, f"and output that ends {to_json(output)}" if output else "and no output"])
