"""A world model in an episode: it is asked for each reply until one passes the guards."""

import re
from collections.abc import Sequence

from simrl.core.calls import Observation
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.effects.protocol import Draft
from simrl.envs.protocol import Meter
from simrl.envs.world_model.attempt import Attempt
from simrl.envs.world_model.conversation import Conversation
from simrl.envs.world_model.final_state import derive_state
from simrl.envs.world_model.guards import GUARDS
from simrl.envs.world_model.metrics import count, count_objection
from simrl.models.chat import ChatModel, Completion, Message
from simrl.models.replies import ATTEMPTS, sampling_seed
from simrl.scenario import wire
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


class WorldModel:
    def __init__(
        self,
        scenario: Scenario,
        model: ChatModel,
        meter: Meter,
        *,
        every_turn: bool,
        show_state: bool = True,
        guards: bool = True,
    ) -> None:
        self.every_turn = every_turn
        self._scenario = scenario
        self._model = model
        self._meter = meter
        self._show_state = show_state
        self._guards = guards

    async def reset(self, task: Task) -> None:
        self._task = task
        self._key = f"{task.id}/{task.seed}"  # A group's rollouts share it, and so a replica.
        self._conversation = Conversation(self._scenario, task, every_turn=self.every_turn, show_state=self._show_state)

    async def narrate(self, draft: Draft) -> Observation:
        if not draft.valid:  # Code has answered it, and it changed nothing that the model must know.
            assert draft.reply is not None
            return draft.reply
        request = self._conversation.request(draft)
        if draft.reply and not self.every_turn and all(fault.perturbation.effect for fault in draft.faults):
            shown = draft.reply
        else:
            shown = await self._write(draft, request)
        self.remember(draft, shown)
        return shown

    async def predict(self, draft: Draft) -> str | None:
        """The model's first reply, unguarded and not remembered. None if it holds no observation."""
        return _observation(await self._ask(self._conversation.request(draft), attempt=0), draft)

    def remember(self, draft: Draft, shown: Observation) -> None:
        self._conversation.add(draft, shown)

    async def derive_state(self, turns: Sequence[Turn]) -> State:
        return await derive_state(self._model, self._scenario, self._task, turns, key=self._key, meter=self._meter)

    async def close(self) -> None:
        await self._model.close()

    async def _write(self, draft: Draft, request: Message) -> Observation:
        scope = [None, *(fault.perturbation.name for fault in draft.faults)]
        for number in range(ATTEMPTS):
            completion = await self._ask(request, number)
            count(self._meter, "replies", scope)
            if (text := _observation(completion, draft)) is None:
                objections = {"unfinished": "it ran out of tokens" if completion.cut_off else "it holds no observation"}
            else:
                attempt = Attempt(text, draft, self._task, self._scenario, self._conversation.earlier)
                self._count_obedience(attempt)
                objections = {guard.__name__: cause for guard in GUARDS if (cause := guard(attempt))}
            for name in objections:
                count_objection(self._meter, name)
            if text is not None and not (objections and self._guards):
                self._count_drift(attempt, scope)
                return attempt.observation
            count(self._meter, "rejected", scope)
        raise EnvironmentFailure(
            f"the world model's reply to {draft.call.name!r} was rejected {ATTEMPTS} times; "
            f"the last time because {' and '.join(objections.values())}"
        )

    async def _ask(self, request: Message, attempt: int) -> Completion:
        messages = [*self._conversation.messages(), request]
        seed = sampling_seed(self._key, messages, attempt)
        return await self._model.complete(messages, key=self._key, seed=seed, meter=self._meter)

    def _count_obedience(self, attempt: Attempt) -> None:
        for fault, shown in attempt.verdicts():
            count(self._meter, "checked", [None, fault.perturbation.name])
            if shown:
                count(self._meter, "obeyed", [None, fault.perturbation.name])

    def _count_drift(self, attempt: Attempt, scope: list[str | None]) -> None:
        if (true := attempt.draft.reply) is None or attempt.refused:
            return
        count(self._meter, "rewrites" if attempt.reworded else "compared", scope)
        if not same_content(attempt.text, true.text):
            count(self._meter, "changed" if attempt.reworded else "drifted", scope)


def _observation(completion: Completion, draft: Draft) -> str | None:
    text = None if completion.cut_off else wire.read_observation(completion.text)
    # Chat models put JSON in a code block out of habit. Few tools do.
    block = re.fullmatch(r"```(?:json)?\n((?:(?!```).)*)\n```", text or "", re.DOTALL)
    return block[1] if block and not (draft.reply and draft.reply.text.startswith("```")) else text
