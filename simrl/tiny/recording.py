"""Recording transcripts on a twin: the warm start's demonstrations, with stray calls mixed in."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any

from simrl.core.calls import Call
from simrl.core.draws import stream
from simrl.core.episode import Turn
from simrl.core.errors import RunFailure
from simrl.rollout.episode import Action, Agent, run_episode
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.tiny.demonstrations import Ungraded, demonstrator
from simrl.worldmodel.transcripts import Recorder, Transcript

_REMEMBERED_CALLS = 200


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
        for task in tasks:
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
