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
from simrl.envs.world_model.envelope import unwrapped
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
        is_served: bool = False,
    ) -> None:
        self.every_turn = every_turn
        self._scenario = scenario
        self._model = model
        self._meter = meter
        self._show_state = show_state
        self._guards = guards
        self._is_served = is_served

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
        reply = self._read(await self._ask(self._conversation.request(draft), attempt=0), draft)
        return reply.text if reply else None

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
            if (reply := self._read(completion, draft)) is None:
                objections = {"unfinished": "it ran out of tokens" if completion.cut_off else "it holds no observation"}
            else:
                attempt = Attempt(
                    reply.text, draft, self._task, self._scenario, self._conversation.earlier, reply.is_error
                )
                self._count_obedience(attempt)
                objections = {guard.__name__: cause for guard in GUARDS if (cause := guard(attempt))}
            for name in objections:
                count_objection(self._meter, name)
            if reply and not (objections and self._guards):
                self._count_drift(attempt, scope)
                return attempt.observation
            count(self._meter, "rejected", scope)
        raise EnvironmentFailure(
            f"the world model's reply to {draft.call.name!r} was rejected {ATTEMPTS} times; "
            f"the last time because {' and '.join(objections.values())}"
        )

    async def _ask(self, request: Message, attempt: int) -> Completion:
        if await self._needs_asking_for_tags():
            request = {**request, "content": f"{request['content']}\n\n{wire.ASK_FOR_TAGS}"}
        messages = [*self._conversation.messages(), request]
        seed = sampling_seed(self._key, messages, attempt)
        return await self._model.complete(messages, key=self._key, seed=seed, meter=self._meter)

    async def _needs_asking_for_tags(self) -> bool:
        """Qwen-AgentWorld does, and so may a model under a prompt that is not ours, such as Qwen-AgentWorld's.

        A model in process may be a tiny one, which knows only the words that it was trained on.
        """
        template = self._scenario.template
        is_foreign = template is not None and "{% extends" not in template
        return (is_foreign and self._is_served) or "agentworld" in (await self._model.name()).lower()

    def _read(self, completion: Completion, draft: Draft) -> Observation | None:
        """`is_error` says only whether an envelope marked the reply as one."""
        if completion.cut_off or (text := wire.read_observation(completion.text)) is None:
            return None
        # Chat models put JSON in a code block out of habit. Few tools do.
        block = re.fullmatch(r"```(?:json)?\n((?:(?!```).)*)\n```", text, re.DOTALL)
        text = block[1] if block and not (draft.reply and draft.reply.text.startswith("```")) else text
        shown = [each.observation for each in self._scenario.demonstrations if each.name == draft.call.name]
        inner = unwrapped(text)
        # Where the tool itself answers in that form, it is no envelope.
        if inner is None or any(map(unwrapped, [draft.reply.text] if draft.reply else shown)):
            return Observation(text)
        return inner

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
