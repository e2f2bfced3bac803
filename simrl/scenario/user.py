"""The user of a conversation, and the checks that apply after one of its turns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from simrl.core.episode import Message
from simrl.core.validation import Model, Name
from simrl.scenario.checks import AllCheck, Check
from simrl.scenario.variables import as_text, fill_text

MOST_TURNS = 1_000


def _as_sentences(facts: Any) -> Any:
    if isinstance(facts, dict):
        return [f"{name}: {as_text(value)}" for name, value in facts.items()]
    return [facts] if isinstance(facts, str) else facts


class User(Model):
    """Who answers the agent. The task's `prompt` is this user's first message."""

    says: tuple[Name, ...] | None = None
    """Each follows one answer of the agent's. The answer after the last ends the episode."""
    goal: Name | None = None
    """What the user wants. A model plays the user."""
    facts: Annotated[
        tuple[Name, ...], BeforeValidator(_as_sentences, json_schema_input_type=str | list[str] | dict[str, Any] | None)
    ] = ()
    """What that model knows, and tells only when it is asked."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.says is None) == (self.goal is None):
            raise ValueError("give either `says`, a list of messages, or `goal`, for a model to play the user")
        if self.facts and self.goal is None:
            raise ValueError("`facts` are for a model with a `goal`; a scripted user tells them in `says`")
        if len(self.says or ()) >= MOST_TURNS:
            raise ValueError(f"a conversation has at most {MOST_TURNS:,} turns; split this one")
        if not all(text.strip() for text in self.texts):
            raise ValueError("a message, a goal or a fact must not be blank")
        return self

    @property
    def texts(self) -> tuple[str, ...]:
        """All that the user says or knows."""
        return (self.goal, *self.facts) if self.goal else self.says or ()

    def filled(self, values: Mapping[str, Any]) -> Self:
        texts = tuple(fill_text(text, values).strip() for text in self.texts)
        return self.model_copy(update={"goal": texts[0], "facts": texts[1:]} if self.goal else {"says": texts})

    def line(self, answers: int) -> str | None:
        """What the script says after so many of the agent's answers. None once it has run out."""
        return self.says[answers - 1] if self.says and answers <= len(self.says) else None


def turn_after(messages: Sequence[Message]) -> int:
    """The turn, from 1, that a conversation is in after these messages."""
    return 1 + sum(message.role == "user" for message in messages)


class AfterTurn(AllCheck):
    """One check of a task's `checks_after_turn`, as it stands among a drawn task's checks."""

    turn: int
    """From 1. A turn ends with an answer of the agent's."""

    @classmethod
    def of(cls, turn: int, check: Check) -> "AfterTurn":
        wrapped = cls.model_construct(requirements=(check,), turn=turn)
        wrapped._places = check._places
        return wrapped

    def mapped(self, change: Callable[[Check], Check]) -> Self:
        return self.model_copy(update={"requirements": (change(self.parts[0]),)})

    def __str__(self) -> str:
        return f"after turn {self.turn}: {self.parts[0]}"
