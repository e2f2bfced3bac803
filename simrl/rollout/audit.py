"""Whether a scenario's tasks are fair: each solution succeeds, and doing nothing does not."""

from dataclasses import dataclass, field, replace

from simrl.core.errors import InputError, Problem
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.checks import needs_a_judge
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Script, Task, draw_task, is_fixed

IDLE_PASSES = "doing nothing passes every check"


@dataclass
class Audit:
    task: str
    draws: int
    """How many different tasks the seeds gave."""
    problems: list[Problem] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)


async def audit(scenario: Scenario, seeds: int) -> list[Audit]:
    """Starts no server and calls no model: what would need one is reported as unverified."""
    audits: list[Audit] = []
    owners: dict[str, Task] = {}
    async with EnvironmentSpec(scenario).opened() as environment:
        for spec in scenario.tasks:
            try:
                draws = range(1 if is_fixed(scenario, spec) else seeds)
                drawn = [draw_task(scenario, spec, seed).under(()) for seed in draws]
                if scenario.template is not None:
                    compile_prompt(scenario, drawn[0].under(scenario.perturbations))
            except InputError as error:
                audits.append(Audit(spec.id, 0, list(error.problems)))
                continue
            tasks = list({(task.fingerprint, repr(task.vars)): task for task in reversed(drawn)}.values())
            result = Audit(spec.id, len(tasks))
            for task in sorted(tasks, key=lambda task: task.seed):
                if (other := owners.setdefault(task.fingerprint, task)).split != task.split:
                    cause = f"task {task.id!r} ({task.split}) has the prompt and state of {other.id!r} ({other.split})"
                    result.problems.append(Problem(cause, spec.place()))
                await _try(task, spec, scenario, environment, result)
                if result.problems:
                    break
            result.unverified = list(dict.fromkeys(result.unverified))
            audits.append(result)
    return audits


async def _try(task: Task, spec: TaskSpec, scenario: Scenario, environment: Environment, result: Audit) -> None:
    label = f"task {task.id!r}, seed {task.seed}"
    exact = tuple(check for check in task.checks if not needs_a_judge(check))
    if judged := len(exact) < len(task.checks):
        result.unverified.append("a rubric needs a judge model")
    if not exact:
        return
    task = replace(task, checks=exact)

    idle = await run_episode(environment, ScriptedAgent(Script()), task)
    if idle.grade is None:
        result.problems.append(Problem(f"{label}: {idle.failure}", spec.place("checks")))
    elif idle.grade.success and not judged:
        result.problems.append(Problem(f"{label}: {IDLE_PASSES}", spec.place("checks")))

    if task.solution is None:
        result.unverified.append("it has no solution")
    elif not scenario.has_twin:
        result.unverified.append("there is no twin to run its solution on")
    else:
        solved = await run_episode(environment, ScriptedAgent(task.solution), task)
        if solved.grade is None:
            result.problems.append(Problem(f"{label}: {solved.failure}", spec.place("solution")))
        elif not solved.grade.success:
            errors = "".join(f"; {turn.name} answered: {turn.observation}" for turn in solved.turns if turn.is_error)
            cause = f"{label}: the solution fails {solved.grade.failed_checks[0]}{errors}"
            result.problems.append(Problem(cause, spec.place("solution")))
