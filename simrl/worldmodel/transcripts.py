"""Transcripts: recorded episodes as the conversations that a world model is shown under `llm`, to train it on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from simrl.core.calls import Call, Observation
from simrl.core.draws import digest, uniform
from simrl.core.episode import Turn
from simrl.core.errors import InputError, Problem
from simrl.core.state import State
from simrl.core.traces import Exchange, Trace
from simrl.effects.protocol import Draft
from simrl.envs.environment import ScenarioEnvironment
from simrl.envs.protocol import Meter
from simrl.envs.twin import Twin
from simrl.envs.world_model.attempt import Attempt
from simrl.envs.world_model.conversation import Conversation
from simrl.models.chat import Message
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Domain, Scenario
from simrl.scenario.tasks import Task
from simrl.worldmodel.replay import real_observation, task_of


@dataclass(frozen=True)
class TranscriptTurn:
    call: Call
    observation: Observation
    perturbations: tuple[str, ...]
    request: str
    """The user message: the action, and the faults and facts that code drew."""
    reply: str
    """The assistant message: the observation, under its marker."""


@dataclass(frozen=True)
class Transcript:
    task: Task
    system: str
    turns: tuple[TranscriptTurn, ...]
    """The valid calls alone: code answers the others, and a world model never hears of them."""
    domain: Domain = "mcp"

    def messages(self, turns: int | None = None) -> list[Message]:
        """Up to the reply of the last turn, or of turn number `turns`, from 1."""
        messages: list[Message] = [{"role": "system", "content": self.system}]
        for turn in self.turns[:turns]:
            messages += [{"role": "user", "content": turn.request}, {"role": "assistant", "content": turn.reply}]
        return messages

    @cached_property
    def state(self) -> str:
        """Equal for equal initial states."""
        with State(self.task.initial_state) as state:
            return digest(repr(state.tables()), repr(sorted(state.files.items())), self.task.notes)

    @property
    def trajectory(self) -> str:
        """Equal for the same calls from the same state, whatever faults they met."""
        return digest(self.state, [(turn.call.name, turn.call.arguments) for turn in self.turns])


class Recorder:
    """A narrator that writes down what a world model would be asked, and answers with `given` or as the twin does."""

    every_turn = True

    def __init__(self, scenario: Scenario, *, show_state: bool = True) -> None:
        self.given: Observation | None = None
        self.environment = ScenarioEnvironment(scenario, Twin(scenario) if scenario.has_twin else None, self, Meter())
        self._scenario = scenario
        self._show_state = show_state

    async def reset(self, task: Task) -> None:
        self._task = task
        self._conversation = Conversation(self._scenario, task, every_turn=True, show_state=self._show_state)

    async def narrate(self, draft: Draft) -> Observation:
        shown = self.given or draft.reply
        assert shown is not None
        if draft.valid:
            self._conversation.add(draft, shown)
        return shown

    async def derive_state(self, turns: Sequence[Turn]) -> State:
        return State(self._task.initial_state)

    async def close(self) -> None:
        pass

    def transcript(self) -> Transcript:
        system, *said = (message["content"] for message in self._conversation.messages())
        turns = (
            TranscriptTurn(draft.call, shown, tuple(fault.perturbation.name for fault in draft.faults), request, reply)
            for (draft, shown), request, reply in zip(self._conversation.earlier, said[::2], said[1::2], strict=True)
        )
        return Transcript(self._task, system, tuple(turns), self._scenario.domain)

    async def replay(self, task: Task, exchanges: Iterable[Exchange]) -> Transcript:
        """Faults are drawn from the task and the calls alone, so the same calls meet the same ones again."""
        await self.environment.reset(task)
        for exchange in exchanges:
            self.given = real_observation(exchange)
            await self.environment.step(exchange.call)
        self.given = None
        return self.transcript()

    def first_unshown_fault(self) -> str | None:
        earlier = self._conversation.earlier
        for number, (draft, shown) in enumerate(earlier):
            for fault, is_shown in Attempt(shown.text, draft, self._task, self._scenario, earlier[:number]).verdicts():
                if not is_shown:
                    return f"{fault.perturbation.name!r} fires on a call of {draft.call.name!r}"
        return None


async def from_traces(
    scenario: Scenario, traces: Sequence[Trace], perturbations: Sequence[Perturbation] = ()
) -> list[Transcript]:
    """`perturbations` are those that were on, where a trace does not say. Traces with no valid call are left out."""
    recorder, transcripts, problems = Recorder(scenario), [], []
    try:
        for trace in traces:
            task = task_of(trace, scenario, None, None)
            # The prompt lists the task's own tools, unless the trace went beyond them.
            own = scenario.task(task.id).tools
            own = own and (*own, *(tool.name for tool in builtin_tools(scenario)))
            if own and all(exchange.call.name in own for exchange in trace.exchanges):
                task = replace(task, tools=tuple(tool for tool in task.tools if tool.name in own))
            task = task.under(perturbations) if trace.perturbations is None else task
            transcripts.append(await recorder.replay(task, trace.exchanges))
            if unshown := recorder.first_unshown_fault():
                cause = f"{unshown}, but the reply does not show it; name the condition that this was recorded under"
                problems.append(Problem(cause, trace.place))
    finally:
        await recorder.environment.close()
    if problems:
        raise InputError(*problems[:20])
    return [transcript for transcript in transcripts if transcript.turns]


def split(
    transcripts: Iterable[Transcript], share: float, by: Literal["trajectory", "state"] = "trajectory"
) -> tuple[list[Transcript], list[Transcript]]:
    """Train and test, with about `share` in test. They share no trajectory and, split by state, no initial state.

    A transcript's side depends on nothing else, so it stays there as more are recorded.
    """
    train: list[Transcript] = []
    test: list[Transcript] = []
    for transcript in transcripts:
        key = transcript.state if by == "state" else transcript.trajectory
        (test if uniform("test", key) < share else train).append(transcript)
    return train, test
