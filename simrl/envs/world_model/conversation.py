"""The conversation with a world model. It only ever grows, so that a server's prefix cache holds all but its end."""

from simrl.core.calls import Observation
from simrl.effects.protocol import Draft, Fault
from simrl.models.chat import Message
from simrl.models.replies import inert, inert_json
from simrl.scenario import wire
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text


class Conversation:
    """One episode's, whether a model is asked for its replies or is to be trained on them."""

    def __init__(self, scenario: Scenario, task: Task, *, every_turn: bool, show_state: bool = True) -> None:
        self.earlier: list[tuple[Draft, Observation]] = []
        self._scenario = scenario
        self._task = task
        self._every_turn = every_turn
        self._show_state = show_state
        self._system: Message | None = None
        self._messages: list[Message] = []

    def messages(self) -> list[Message]:
        if self._system is None:  # Under `grounded`, most episodes never need it.
            prompt = compile_prompt(self._scenario, self._task, show_state=self._show_state)
            self._system = {"role": "system", "content": prompt}
        return [self._system, *self._messages]

    def add(self, draft: Draft, shown: Observation) -> None:
        told = shown.text[: self._task.limits.observation_chars]
        self._messages += [self.request(draft), {"role": "assistant", "content": wire.observation_message(told)}]
        self.earlier.append((draft, shown))

    def request(self, draft: Draft) -> Message:
        domain = self._scenario.domain
        screens = (shown.text for _, shown in reversed(self.earlier) if not shown.is_error)
        # Where code answers the call, the model hears of no effect: those are already in the true observation.
        true = None if self._every_turn else draft.reply
        faults = [fault for fault in draft.faults if not true or fault.perturbation.effect is None]
        sections = {
            "Facts": wire.fenced(inert_json(dict(draft.facts)), "json") if draft.facts else "",
            "True Observation": wire.fenced(true.text) if true and faults else "",
            "Perturbations": "\n".join([*map(self._announcement, faults), _outcome(draft, true)]) if faults else "",
        }
        screen = next(screens, None) if domain in wire.SCREEN_DOMAINS else None
        content = wire.turn_message(len(self.earlier) + 1, wire.action(domain, draft.call), screen, sections)
        return {"role": "user", "content": content}

    def _announcement(self, fault: Fault) -> str:
        perturbation, facts = fault.perturbation, fault.facts
        instruction = inert(fill_text(perturbation.wording, self._task.vars))
        if fault.message and (perturbation.instruction or inert(fault.message) not in instruction):
            facts = facts | {"message": fault.message}
        return f"- `{perturbation.name}`: {instruction}" + (f"\n  Keep to: {inert_json(facts)}" if facts else "")


def _outcome(draft: Draft, true: Observation | None) -> str:
    """What becomes of the state, which the reply may hide and later turns must show."""
    fate = "is carried out as usual" if draft.executed else "is not carried out, and changes nothing"
    if draft.executed and any("failed" in fault.facts for fault in draft.faults):
        fate = "is carried out, but not for the items that fail"
    rewrite = " Rewrite the true observation, and keep every fact that you are not told to change." if true else ""
    return f"Whatever the reply says, the action {fate}.{rewrite}"
