"""`check_environment`: whether an `Environment` keeps the rules that the episode loop and training rely on."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from simrl.core.calls import Call
from simrl.core.episode import Grade, Turn
from simrl.core.errors import EnvironmentFailure, InputError
from simrl.envs.protocol import Environment, user_of
from simrl.scenario.builtin_tools import GIVE_UP
from simrl.scenario.tasks import Script, Task

__all__ = ["check_environment"]


async def check_environment(
    build: Callable[[], Environment], task: Task, *, exact_replies: bool = True, isolated: bool = True
) -> None:
    """Play some episodes of a task that has a solution. Raises AssertionError, naming the first rule that is broken.

    Turn off `exact_replies` where a model or a clock words the replies, and `isolated` where only one
    episode can run at a time. What `build` returns is closed again. A script stands in for a user model.
    """
    if task.solution is None or not task.solution.calls:
        raise ValueError(f"task {task.id!r} needs a solution with at least one call")
    solution, task = task.solution, task.without_user_model()
    clean = task.under(())
    async with AsyncExitStack() as stack:

        def opened() -> Environment:
            environment = build()
            stack.push_async_callback(environment.close)
            return environment

        environment = opened()
        await _check_grades(environment, clean, solution)
        await _check_wrong_calls(environment, clean, solution)
        if GIVE_UP in task.tools:
            await _check_giving_up(environment, clean)
        for repeated in (clean, task) if task.perturbations else (clean,):
            await _check_repeats(environment, repeated, solution, exact_replies)
        if isolated:
            await _check_isolation(environment, opened(), clean, solution)


async def _check_grades(environment: Environment, task: Task, solution: Script) -> None:
    _require(not (await _play(environment, task, Script()))[1].success, "an episode that does nothing must fail")
    turns, grade = await _play(environment, task, solution)
    _require(grade.success, "the task's solution must succeed", grade.failed_checks)
    _require(not any(turn.perturbations for turn in turns), "only the task's own perturbations may fire")
    idle = (await _play(environment, task, Script()))[1]
    _require(not idle.success, "reset must undo the episode before")
    _require(grade.reward > idle.reward, "the solution must earn more than doing nothing", (grade.reward, idle.reward))

    # A group's episode may be dropped at any turn, and its environment is then used again.
    await _reset(environment, task)
    await _follow(environment, task, solution)
    _require(
        not (await _play(environment, task, Script()))[1].success, "reset must undo an episode that was not graded"
    )


async def _check_wrong_calls(environment: Environment, task: Task, solution: Script) -> None:
    tool = solution.calls[0].name
    wrong = [Call("no_such_tool"), Call(""), Call(tool, '{"cut": "o'), Call(tool, [])]
    wrong += [Call(offered.name) for offered in task.tools if offered.parameters.get("required")]
    await _reset(environment, task)
    for call, turn in zip(wrong, await _steps(environment, wrong), strict=True):
        _require(turn.is_error and not turn.executed, "a wrong call must be an error that did not execute", call)
    _, answer = await _follow(environment, task, solution)
    _require((await _grade(environment, answer)).success, "an episode must go on unharmed after a wrong call")


async def _check_giving_up(environment: Environment, task: Task) -> None:
    (turn,), grade = await _play(environment, task, Script((Call(GIVE_UP.name, {"reason": "No."}),)))
    _require(turn.ends_episode, "the turn of give_up must end the episode", turn)
    _require(grade.gave_up and not (grade.success or grade.reward), "giving up with no fault must earn nothing", grade)


async def _check_repeats(environment: Environment, task: Task, solution: Script, exact_replies: bool) -> None:
    """Or else a group's advantages would measure luck. The calls are made several times, to meet more draws."""
    calls = (solution.calls * 8)[: task.limits.calls] if task.perturbations else solution.calls
    (first, grade), (second, again) = [await _play(environment, task, Script(calls, solution.answer)) for _ in range(2)]
    for one, other in zip(first, second, strict=True):
        rule = "the same task and calls must meet the same"
        _require(one.perturbations == other.perturbations, f"{rule} faults", (one.perturbations, other.perturbations))
        replies = [(turn.observation, turn.is_error) for turn in (one, other)]
        _require(not exact_replies or replies[0] == replies[1], f"{rule} replies", replies)
    _require(not exact_replies or grade.reward == again.reward, "the same episode must earn the same reward")


async def _check_isolation(busy: Environment, idle: Environment, task: Task, solution: Script) -> None:
    rule = "two environments must not share state"
    await _reset(busy, task)
    await _reset(idle, task)
    _, answer = await _follow(busy, task, solution)
    _require(not (await _grade(idle, "")).success, rule)
    await _reset(idle, task)
    _require((await _grade(busy, answer)).success, rule)


async def _play(environment: Environment, task: Task, script: Script) -> tuple[list[Turn], Grade]:
    await _reset(environment, task)
    turns, answer = await _follow(environment, task, script)
    return turns, await _grade(environment, answer)


async def _follow(environment: Environment, task: Task, script: Script) -> tuple[list[Turn], str]:
    """Its turns, and the answer to grade."""
    try:
        user_reply = user_of(environment, task)
    except InputError as error:
        raise AssertionError(str(error)) from None
    turns: list[Turn] = []
    for step in [*script.steps, *[""] * len(task.user.texts if task.user else ())]:
        if isinstance(step, Call):
            turns += await _steps(environment, [step])
            continue
        with _answering("user_reply"):
            said = await user_reply(step)
        _require(isinstance(said, str | None), "user_reply must return text or None", said)
        if said is None:
            return turns, step
    raise AssertionError("user_reply must return None once the user's script has run out")


async def _reset(environment: Environment, task: Task) -> None:
    with _answering("reset"):
        await environment.reset(task)


async def _steps(environment: Environment, calls: Iterable[Call]) -> list[Turn]:
    turns = []
    for call in calls:
        sent = deepcopy(call)
        with _answering(f"step({call})"):
            turn = await environment.step(sent)
        _require(isinstance(turn, Turn), "step must return a Turn", turn)
        _require(sent == call, "step must leave its call as it was", sent)
        _require(Call(turn.name, turn.arguments) == call, "a turn must carry its call's name and arguments", turn)
        _require(isinstance(turn.observation, str), "an observation must be text", turn.observation)
        _require_storable(turn)
        turns.append(turn)
    return turns


async def _grade(environment: Environment, answer: str) -> Grade:
    with _answering("grade"):
        grade = await environment.grade(answer)
    _require(isinstance(grade, Grade), "grade must return a Grade", grade)
    _require(isinstance(grade.reward, int | float) and math.isfinite(grade.reward), "a reward must be a number", grade)
    _require_storable(grade)
    return grade


def _require_storable(record: Turn | Grade) -> None:
    try:
        json.dumps(asdict(record), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"a {type(record).__name__} must hold only JSON, since runs store it: {error}") from None


@contextmanager
def _answering(method: str) -> Iterator[None]:
    try:
        yield
    except EnvironmentFailure as failure:
        raise AssertionError(f"{method} must not fail while the system is up: {failure}") from failure
    except Exception as error:
        raise AssertionError(f"{method} may raise only EnvironmentFailure, not {error!r}") from error


def _require(holds: bool, rule: str, seen: Any = None) -> None:
    if not holds:
        raise AssertionError(f"{rule}; got {str(seen)[:500]}" if seen else rule)
