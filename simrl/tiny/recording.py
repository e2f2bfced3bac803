"""Recording transcripts on a twin: the warm start's demonstrations, with stray calls mixed in."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from random import Random
from typing import Any

from simrl.core.calls import Call
from simrl.core.console import progress_bars
from simrl.core.draws import stream
from simrl.core.episode import Turn
from simrl.core.errors import InputError, RunFailure
from simrl.rollout.episode import Action, Agent, Listener, run_episode
from simrl.scenario.consistency import inconsistencies
from simrl.scenario.mixtures import dealt, task_offset
from simrl.scenario.schema import Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task, make_task
from simrl.tiny.demonstrations import Ungraded, demonstrator
from simrl.worldmodel.stages.scenarios import Scenarios
from simrl.worldmodel.transcripts import Recorder, Transcript

TEST_STRAYS = 0.25
"""Not a setting, so that models that were trained differently are tested on the same episodes."""
_STRAYS = 0.5
_REMEMBERED_CALLS = 200


def check_recordable(scenario: Scenario, who: str, instead: str) -> None:
    if not scenario.has_twin:
        raise InputError.at(
            scenario.place("tools"), f"{who} learns from the scenario's twin, and there is none; {instead}"
        )
    if scenario.teacher is None and not any(t.solution or make_task(scenario, t.id).solution for t in scenario.tasks):
        cause = f"{who} needs a teacher or a solution to record; give one, or {instead}"
        raise InputError.at(scenario.place("tasks"), cause)


def shared_out(total: int, scenarios: Sequence[Scenario]) -> list[tuple[Scenario, int]]:
    """Evenly. If there are too few to go round, always the same scenarios get them."""
    by_name = {scenario.name: scenario for scenario in scenarios}
    return [(by_name[name], count) for name, count in dealt(total, by_name, total).items()]


def own_tasks(scenario: Scenario, count: int, *, tested: bool, seed: int = 0) -> list[Task]:
    """For one scenario of many."""
    if problems := list(inconsistencies(scenario)):  # A large folder is read without this check.
        raise InputError(*problems)
    start = task_offset(scenario.name)
    if tested:
        return TaskSource(scenario, count, first_test=start).evaluation
    return TaskSource(scenario, 0).training("world model", seed, start, count)


def record_each(scenarios: Scenarios, episodes: int, unseen_episodes: int) -> list[Transcript]:
    """For `simrl wm --record`: the same in every stage, and three in four under the training perturbations."""
    if not episodes:
        return []
    shares = [(scenario, episodes, False) for scenario in scenarios.trained]
    shares += [(*share, True) for share in shared_out(unseen_episodes, scenarios.unseen)]
    for scenario, _, _ in shares:
        check_recordable(scenario, "--record", "give --traces")
    transcripts = []
    with progress_bars() as bars:
        bar = bars.add_task("recording", total=sum(count for _, count, _ in shares))
        for scenario, count, tested in shares:
            faults = [p for p in scenario.perturbations_for("perturbed") if p.effect]
            drawn = own_tasks(scenario, count, tested=tested)
            tasks = map(Task.under, drawn, cycle([faults, faults, faults, []]))
            strays = TEST_STRAYS if tested else _STRAYS
            transcripts += asyncio.run(record(scenario, tasks, strays, on_episode=lambda: bars.advance(bar)))
    return transcripts


async def record(
    scenario: Scenario,
    tasks: Iterable[Task],
    strays: float,
    *,
    show_state: bool = True,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Transcript]:
    """Before each of the agent's moves, a stray call comes with the chance `strays`, and after it maybe another."""
    recorder, transcripts, failure = Recorder(scenario, show_state=show_state), [], "no call was valid"
    others: deque[Call] = deque(maxlen=_REMEMBERED_CALLS)
    try:
        for task in (task.without_user_model() for task in tasks):
            agent = demonstrator(scenario, task)
            straying = _Straying(agent, others, strays, stream("strays", task.id, task.seed))
            episode = await run_episode(Ungraded(recorder.environment), straying, task)
            others.extend(straying.meant)
            if episode.failure:
                failure = episode.failure
            elif (transcript := recorder.transcript()).turns:
                transcripts.append(transcript)
            on_episode()
    finally:
        await recorder.environment.close()
    if not transcripts:
        raise RunFailure(f"there is nothing to train the world model on: {failure}")
    return transcripts


class _Straying:
    """A learning policy repeats itself and gets arguments wrong, and a world model must answer that too.

    The agent inside never hears of the stray calls.
    """

    def __init__(self, agent: Agent, others: Sequence[Call], chance: float, rng: Random) -> None:
        self.meant: list[Call] = []
        self._agent = agent
        self._others = others
        self._chance = chance
        self._rng = rng
        self._held: Action | None = None

    async def act(self, turns: Sequence[Turn]) -> Action:
        if self._held is None:
            self._held = await self._agent.act(turns)
            self.meant += self._held.calls
        if self._others and self.meant and self._rng.random() < self._chance:
            return Action((self._stray(),))
        action, self._held = self._held, None
        return action

    async def hear(self, text: str) -> None:
        if isinstance(self._agent, Listener):
            await self._agent.hear(text)

    def _stray(self) -> Call:
        """A call of this episode again, one of another episode, or a cross of the two."""
        rng = self._rng
        own = rng.choice(self.meant)
        other = rng.choice([call for call in self._others if call.name == own.name] or [own])
        return rng.choice([own, other, Call(own.name, _crossed(own.arguments, other.arguments, rng))])


def _crossed(own: Any, other: Any, rng: Random) -> Any:
    if isinstance(own, dict) and isinstance(other, dict):
        return {key: _crossed(value, other.get(key, value), rng) for key, value in own.items()}
    if isinstance(own, list) and isinstance(other, list):
        return [rng.choice(other) if other and rng.random() < 0.5 else item for item in own]
    return rng.choice([own, other])
