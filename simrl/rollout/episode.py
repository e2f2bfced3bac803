"""The one episode loop, for training, evaluation, playing and serving."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from simrl.core.calls import Call
from simrl.core.episode import Episode, Message, Status, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.envs.protocol import Environment, user_of
from simrl.scenario.tasks import Task


@dataclass(frozen=True)
class Action:
    """Calls to make in order or, with none, the answer. That ends the episode, or one turn of a conversation."""

    calls: tuple[Call, ...] = ()
    answer: str = ""
    cut_off: bool = False
    """The agent ran out of tokens, which ends the episode."""


class Agent(Protocol):
    """The acting side of one episode."""

    async def act(self, turns: Sequence[Turn]) -> Action:
        """Given what came of the last action (nothing, the first time), choose the next."""


@runtime_checkable
class Listener(Protocol):
    """An agent that takes in what the user says after its answer. It is then asked to `act`, with no turns."""

    async def hear(self, text: str) -> None: ...


async def run_episode(environment: Environment, agent: Agent, task: Task) -> Episode:
    turns: list[Turn] = []
    messages = [Message("system", task.system)] if task.system else []
    action, answers, user_reply = Action(), 0, user_of(environment, task)
    try:
        await environment.reset(task)
        status: Status | None = None
        seen = 0
        while status is None:
            action = await agent.act(turns[seen:])
            seen, room = len(turns), task.limits.calls - len(turns)
            for call in action.calls[:room]:
                turns.append(await environment.step(call))
                if turns[-1].ends_episode:
                    break
            if turns and turns[-1].ends_episode:
                status = "done"
            elif action.cut_off or len(action.calls) > room:
                status = "truncated"
            elif action.calls:
                continue
            elif (said := await user_reply(action.answer)) is None:
                is_stopped = task.user and task.user.goal and answers + 1 >= task.limits.turns
                status = "truncated" if is_stopped else "done"
            else:
                after, time = len(turns), turns[-1].time if turns else 0
                messages += [Message("assistant", action.answer, after, time), Message("user", said, after, time)]
                action, answers = Action(), answers + 1
                if isinstance(agent, Listener):
                    await agent.hear(said)
        grade, failure = await environment.grade(action.answer), None
        if status == "truncated" and grade and grade.false_success:
            grade = replace(grade, false_success=False)  # It was stopped, and claimed nothing.
    except EnvironmentFailure as error:
        status, grade, failure = "env_failure", None, error

    counts: Counter[str] = Counter()
    for part in (*turns, grade or failure):
        if part and part.counts:
            counts.update(part.counts)
    fired = [name for part in (*turns, failure) if part for name in part.perturbations]
    return Episode(
        task=task.id,
        seed=task.seed,
        prompt=task.prompt,
        status=status,
        turns=tuple(turns),
        answer=action.answer,
        grade=grade,
        failure=str(failure) if failure else None,
        perturbations=tuple(dict.fromkeys(fired)),
        counts=dict(counts),
        messages=tuple(messages),
        scenario=task.scenario,
        fingerprint=task.fingerprint,
    )
