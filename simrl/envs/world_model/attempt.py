"""One reply of a world model, with all that is needed to weigh it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simrl.core.calls import Observation, Tool, json_or_text
from simrl.core.content import same_content
from simrl.core.status import may_be_error, reads_as_error
from simrl.effects.protocol import Draft, Fault
from simrl.scenario.dialects import validator, violation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task


@dataclass(frozen=True)
class Attempt:
    text: str
    draft: Draft
    task: Task
    scenario: Scenario
    earlier: Sequence[tuple[Draft, Observation]] = ()
    """The episode's valid turns so far, and what the policy was shown."""
    marked_as_error: bool = False
    """By the envelope that the model put around the text."""

    @cached_property
    def body(self) -> Any:
        return json_or_text(self.text)

    @property
    def tool(self) -> Tool:
        return next(tool for tool in self.task.tools if tool.name == self.draft.call.name)

    @property
    def refused(self) -> bool:
        return any(fault.perturbation.refuses for fault in self.draft.faults)

    @property
    def reworded(self) -> bool:
        """A natural-language perturbation fired, which may ask for any reply at all."""
        return any(fault.perturbation.effect is None for fault in self.draft.faults)

    @property
    def speaks_of_trouble(self) -> bool:
        return self.marked_as_error or may_be_error(self.text)

    @property
    def reads_as_error(self) -> bool:
        return self.marked_as_error or reads_as_error(self.text)

    def verdicts(self) -> Iterator[tuple[Fault, bool]]:
        """Each fault that can be checked on this reply, and whether it is shown. Only an effect can be."""
        # With no twin, code cannot know that a call was wrong, and an error has no pages or failed items to show.
        own_error = self.draft.reply is None and self.is_error and not self.refused
        for fault in () if self.reworded or own_error else self.draft.faults:
            if (effect := fault.perturbation.effect) and (shown := effect.is_shown(fault, self)) is not None:
                yield fault, shown

    @cached_property
    def is_error(self) -> bool:
        true = self.draft.reply
        if self.refused:
            return True
        if true and (not self.reworded or same_content(self.text, true.text)):
            return true.is_error
        if true and self.reads_as_error and reads_as_error(true.text):
            return true.is_error
        # A call that failed or was stopped is expected to say so, in words that the true reply does not hold.
        stopped = not self.draft.executed and self.reworded and not (true and may_be_error(true.text))
        expected = stopped or bool(true and true.is_error)
        return self.reads_as_error or (expected and self.speaks_of_trouble)

    @cached_property
    def observation(self) -> Observation:
        schema, true = self.tool.output_schema, self.draft.reply
        if schema is None or self.is_error or fits(schema, self.body):
            return Observation(self.text, self.is_error)
        return Observation(self.text, structured=_wrapped(schema, self.text) or (true.structured if true else None))


def fits(schema: dict[str, Any], value: Any) -> bool:
    return violation(validator(schema), value) is None


def _wrapped(schema: dict[str, Any], text: str) -> dict[str, Any] | None:
    """MCP output schemas are objects, so a server that answers with text or a list declares it under one key."""
    if len(keys := list(schema.get("properties", ()))) != 1 or isinstance(body := json_or_text(text), dict):
        return None
    values = [body, text] if keys[0] in ("content", "result") else [body] if isinstance(body, list) else []
    return next(({keys[0]: value} for value in values if fits(schema, {keys[0]: value})), None)
