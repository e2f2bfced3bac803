"""Whether a scenario's tasks are fair: solutions succeed, also under faults; cheats do not; none is in two splits."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import TypeVar

from simrl.core.errors import InputError, Problem
from simrl.envs.backends import real_system
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.rollout.cheats import REMEDIES, cheats
from simrl.rollout.episode import run_episode
from simrl.rollout.impossible import impossible
from simrl.rollout.recoverable import Recoverability, recoverability
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.checks import needs_a_judge
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.overlap import Overlap
from simrl.scenario.real import RealPython
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Script, Task, draw_task, is_fixed

T = TypeVar("T")

IDLE_PASSES = "doing nothing passes every check"
DEFAULT_SEEDS = 10

_DRAWS_BEFORE_A_RUN = 100
_WORLDS_BEFORE_A_RUN = 6
"""Fewer, since each is a fictional world to build."""
_TASKS_CHEATED_ON = 50
_LEAST_DRAWS_A_TASK = 3
_EPISODES_A_FAULT = 100
_EPISODES_A_FAULT_BEFORE_A_RUN = 12


@dataclass
class Audit:
    task: str
    draws: int
    """How many different tasks the seeds gave."""
    problems: list[Problem] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    cheats: dict[str, float] = field(default_factory=dict)
    """What each cheat that was tried earns."""
    successful_cheats: set[str] = field(default_factory=set)
    with_solution: list[Task] = field(default_factory=list, repr=False)
    """Its draws, or only the first where it was not cheated on."""
    is_solved: bool = False
    """Its solution was played, and succeeded."""


@dataclass(frozen=True)
class Review:
    audits: list[Audit]
    notes: list[Problem]
    """Where the scenario is valid, but may not work as its author meant."""
    under_faults: Recoverability


def preflight(scenario: Scenario) -> list[Problem]:
    """What a run starts with: raises what `simrl check` refuses, and returns its notes.

    It looks for overlap among all tasks, but plays only a sample of a large scenario's. A task that a fault makes
    impossible is only a note here: no reward is wrong for it, and the other tasks still teach.
    """
    most_draws = _WORLDS_BEFORE_A_RUN if scenario.state.world else _DRAWS_BEFORE_A_RUN
    reviewed = review(scenario, DEFAULT_SEEDS, most_draws)
    return [*reviewed.under_faults.impossible, *reviewed.notes]


def review(scenario: Scenario, seeds: int, most_draws: int | None = None) -> Review:
    """Raises `InputError` with every problem found. Starts no server and calls no model."""
    specs = _spread(scenario.tasks, most_draws or len(scenario.tasks))
    played = min(seeds, most_draws // len(specs)) if most_draws else seeds
    audits = asyncio.run(audit(scenario, played, specs, cheat_on=_spread(specs, _TASKS_CHEATED_ON)))
    problems = [problem for result in audits for problem in result.problems]
    try:
        problems += Overlap(scenario).problems(seeds)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError(*problems)
    episodes = _EPISODES_A_FAULT_BEFORE_A_RUN if most_draws else _EPISODES_A_FAULT * seeds // DEFAULT_SEEDS
    under_faults = asyncio.run(_under_faults(scenario, audits, seeds, episodes))
    notes = [*_successful_cheats(scenario, audits), *under_faults.notes, *_empty_test_split(scenario)]
    if scenario.real:
        notes += real_system(scenario).blind_checks()
    return Review(audits, notes, under_faults)


async def audit(
    scenario: Scenario, seeds: int, specs: Sequence[TaskSpec] | None = None, cheat_on: Sequence[TaskSpec] = ()
) -> list[Audit]:
    """Play `specs`, by default all. What would need a server or a model is reported as unverified."""
    audits: list[Audit] = []
    cheated_on = {spec.id for spec in cheat_on}
    async with EnvironmentSpec.offline(scenario).opened() as environment:
        for spec in specs or scenario.tasks:
            try:
                draws = range(1 if is_fixed(scenario, spec) else seeds)
                drawn = [draw_task(scenario, spec, seed).under(()).without_user_model() for seed in draws]
                if scenario.template is not None:
                    compile_prompt(scenario, drawn[0].under(scenario.perturbations))
            except InputError as error:
                audits.append(Audit(spec.id, 0, list(error.problems)))
                continue
            tasks = list({(task.fingerprint, repr(task.vars)): task for task in reversed(drawn)}.values())
            result = Audit(spec.id, len(tasks))
            for task in sorted(tasks, key=lambda task: task.seed):
                await _try(task, spec, scenario, environment, result)
                if result.problems:
                    break
            if spec.id in cheated_on and not result.problems and not any(map(needs_a_judge, drawn[0].checks)):
                await _cheat(drawn[0], spec, scenario, environment, result)
            solvable = sorted((task for task in tasks if task.solution), key=lambda task: task.seed)
            result.with_solution = [
                _unjudged(scenario, task) for task in solvable[: None if spec.id in cheated_on else 1]
            ]
            result.unverified = list(dict.fromkeys(result.unverified))
            audits.append(result)
    return audits


async def _under_faults(scenario: Scenario, audits: Sequence[Audit], seeds: int, episodes: int) -> Recoverability:
    """About `episodes` for each perturbation, spread over the tasks."""
    solvable = [result for result in audits if result.with_solution]
    richest = [result for result in solvable if len(result.with_solution) == result.draws]
    sample = _spread(richest, max(1, episodes // _LEAST_DRAWS_A_TASK))
    each = min(seeds, episodes // max(1, len(sample)))
    drawn = {result.task: _at_seeds(result.with_solution, each) for result in sample}
    solved = [task for result in sample if result.is_solved for task in drawn[result.task]]
    async with EnvironmentSpec.offline(scenario).opened() as environment:
        found = await recoverability(scenario, solved, environment)
    others = [result.with_solution[0] for result in solvable if result.task not in drawn]
    return replace(found, impossible=await impossible(scenario, list(drawn.values()), others))


def _at_seeds(draws: Sequence[Task], count: int) -> list[Task]:
    """A task that is the same at every seed still meets other faults at each."""
    tasks = islice(cycle(draws), count)
    return [task if number < len(draws) else replace(task, seed=number) for number, task in enumerate(tasks)]


def _unjudged(scenario: Scenario, task: Task) -> Task:
    """Without the checks that need a judge, unless nothing else grades it."""
    exact = tuple(check for check in task.checks if not needs_a_judge(check))
    return replace(task, checks=exact) if exact or scenario.has_grader else task


def _spread(specs: Sequence[T], most: int) -> Sequence[T]:
    return specs if len(specs) <= most else [specs[index * len(specs) // most] for index in range(most)]


async def _cheat(task: Task, spec: TaskSpec, scenario: Scenario, environment: Environment, result: Audit) -> None:
    for name, script in cheats(scenario, spec, task):
        if grade := (await run_episode(environment, ScriptedAgent(script), task)).grade:
            result.cheats[name] = max(grade.reward, result.cheats.get(name, 0.0))
            result.successful_cheats |= {name} if grade.success else set()


def _successful_cheats(scenario: Scenario, audits: Sequence[Audit]) -> Iterator[Problem]:
    for name, remedy in REMEDIES.items():
        if tasks := [result.task for result in audits if name in result.successful_cheats]:
            more = f" and {len(tasks) - 1} more" if tasks[1:] else ""
            cause = f"{name} passes every check of task {tasks[0]!r}{more}; {remedy}"
            yield Problem(cause, scenario.task(tasks[0]).place("checks"))


def _empty_test_split(scenario: Scenario) -> Iterator[Problem]:
    try:
        TaskSource(scenario, evaluation_size=1)
    except InputError as error:
        yield from error.problems


async def _try(task: Task, spec: TaskSpec, scenario: Scenario, environment: Environment, result: Audit) -> None:
    label = f"task {task.id!r}, seed {task.seed}"
    exact = tuple(check for check in task.checks if not needs_a_judge(check))
    if judged := len(exact) < len(task.checks):
        result.unverified.append("a rubric needs a judge model")
    if not (exact or scenario.has_grader):
        return
    task = replace(task, checks=exact)

    idle = await run_episode(environment, ScriptedAgent(Script()), task)
    if idle.grade is None:
        result.problems.append(Problem(f"{label}: {idle.failure}", spec.place("checks")))
    elif idle.grade.success and not judged:
        result.problems.append(Problem(f"{label}: {IDLE_PASSES}", spec.place("checks")))

    if task.solution is None:
        result.unverified.append("it has no solution")
    elif not (scenario.has_twin or isinstance(scenario.real, RealPython)):
        result.unverified.append("there is no twin to run its solution on")
    else:
        solved = await run_episode(environment, ScriptedAgent(task.solution), task)
        if solved.grade is None:
            result.problems.append(Problem(f"{label}: {solved.failure}", spec.place("solution")))
        elif not solved.grade.success:
            errors = "".join(f"; {turn.name} answered: {turn.observation}" for turn in solved.turns if turn.is_error)
            cause = f"{label}: the solution fails {solved.grade.failed_checks[0]}{errors}"
            result.problems.append(Problem(cause, spec.place("solution")))
        else:
            result.is_solved = True
