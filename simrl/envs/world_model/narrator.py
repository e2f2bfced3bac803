"""The conversation with a world model. It only ever grows, so that a server's prefix cache holds all but its end."""

import re
from collections.abc import Sequence

from simrl.core.calls import Observation
from simrl.core.episode import Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import State
from simrl.envs.protocol import Draft, Fault, Meter
from simrl.envs.world_model.attempt import Attempt, same_content
from simrl.envs.world_model.final_state import derive_state
from simrl.envs.world_model.guards import GUARDS
from simrl.envs.world_model.metrics import count, count_objection
from simrl.envs.world_model.obedience import verdicts
from simrl.models.chat import ChatModel, Completion, Message
from simrl.models.replies import ATTEMPTS, inert, inert_json, sampling_seed
from simrl.scenario import wire
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.effects import Refusal
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text


class WorldModel:
    def __init__(self, scenario: Scenario, model: ChatModel, meter: Meter, *, every_turn: bool) -> None:
        self.every_turn = every_turn
        self._scenario = scenario
        self._model = model
        self._meter = meter

    async def reset(self, task: Task) -> None:
        self._task = task
        self._key = f"{task.id}/{task.seed}"  # A group's rollouts share it, and so a replica.
        self._system: Message | None = None
        self._messages: list[Message] = []
        self._earlier: list[tuple[Draft, Observation]] = []

    async def narrate(self, draft: Draft) -> Observation:
        if not draft.valid:  # Code has answered it, and it changed nothing that the model must know.
            assert draft.reply is not None
            return draft.reply
        request = self._request(draft)
        if draft.reply and not self.every_turn and all(fault.perturbation.effect for fault in draft.faults):
            shown = draft.reply
        else:
            shown = await self._write(draft, request)
        self.remember(draft, shown)
        return shown

    async def predict(self, draft: Draft) -> str | None:
        """The model's first reply, unguarded and not remembered. None if it holds no observation."""
        return _observation(await self._ask(self._request(draft), attempt=0), draft)

    def remember(self, draft: Draft, shown: Observation) -> None:
        told = shown.text[: self._task.limits.observation_chars]
        self._messages += [self._request(draft), {"role": "assistant", "content": wire.observation_message(told)}]
        self._earlier.append((draft, shown))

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
                attempt = Attempt(text, draft, self._task, self._scenario, self._earlier)
                self._count_obedience(attempt)
                objections = {guard.__name__: cause for guard in GUARDS if (cause := guard(attempt))}
                if not objections:
                    self._count_drift(attempt, scope)
                    return attempt.observation
            count(self._meter, "rejected", scope)
            for name in objections:
                count_objection(self._meter, name)
        raise EnvironmentFailure(
            f"the world model's reply to {draft.call.name!r} was rejected {ATTEMPTS} times; "
            f"the last time because {' and '.join(objections.values())}"
        )

    async def _ask(self, request: Message, attempt: int) -> Completion:
        if self._system is None:  # Under `grounded`, most episodes never need it.
            self._system = {"role": "system", "content": compile_prompt(self._scenario, self._task)}
        messages = [self._system, *self._messages, request]
        seed = sampling_seed(self._key, messages, attempt)
        return await self._model.complete(messages, key=self._key, seed=seed, meter=self._meter)

    def _request(self, draft: Draft) -> Message:
        domain = self._scenario.domain
        screens = (shown.text for _, shown in reversed(self._earlier) if not shown.is_error)
        # Where code answers the call, the model hears only of sentences: the effects are in the true observation.
        true = None if self.every_turn else draft.reply
        faults = [fault for fault in draft.faults if not true or fault.perturbation.effect is None]
        sections = {
            "Facts": wire.fenced(inert_json(dict(draft.facts)), "json") if draft.facts else "",
            "True Observation": wire.fenced(true.text) if true and faults else "",
            "Perturbations": "\n".join([*map(self._announcement, faults), _outcome(draft, true)]) if faults else "",
        }
        screen = next(screens, None) if domain in wire.SCREEN_DOMAINS else None
        content = wire.turn_message(len(self._earlier) + 1, wire.action(domain, draft.call), screen, sections)
        return {"role": "user", "content": content}

    def _announcement(self, fault: Fault) -> str:
        perturbation, facts = fault.perturbation, fault.facts
        if isinstance(perturbation.effect, Refusal) and perturbation.instruction:
            facts = facts | {"message": fill_text(perturbation.effect.message, self._task.vars)}
        instruction = inert(fill_text(perturbation.wording, self._task.vars))
        return f"- `{perturbation.name}`: {instruction}" + (f"\n  Keep to: {inert_json(facts)}" if facts else "")

    def _count_obedience(self, attempt: Attempt) -> None:
        for fault, shown in verdicts(attempt):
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


def _outcome(draft: Draft, true: Observation | None) -> str:
    """What becomes of the state, which the reply may hide and later turns must show."""
    fate = "is carried out as usual" if draft.executed else "is not carried out, and changes nothing"
    if draft.executed and any("failed" in fault.facts for fault in draft.faults):
        fate = "is carried out, but not for the items that fail"
    rewrite = " Rewrite the true observation, and keep every fact that you are not told to change." if true else ""
    return f"Whatever the reply says, the action {fate}.{rewrite}"
