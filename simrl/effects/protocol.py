"""What an effect works with: a call on its way to the tool, the turn that comes back, and the episode so far."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from simrl.core.calls import Call, Observation
from simrl.core.episode import Turn

if TYPE_CHECKING:
    from simrl.effects.base import Effect
    from simrl.scenario.perturbation import Perturbation
    from simrl.scenario.schema import ToolSpec
    from simrl.scenario.tasks import Task

T = TypeVar("T")


@dataclass(frozen=True)
class Fault:
    """A perturbation that fired on one call."""

    perturbation: "Perturbation"
    executes: bool
    seed: int
    """For whatever else it must draw."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What code drew and a world model has to keep to: the items that fail, the next cursor."""
    message: str = ""
    """The author's text that it shows, with its placeholders filled in."""
    retry_after: int | None = None
    """The whole seconds left, of a perturbation that lasts in seconds."""
    undisturbed: Observation | None = None
    """The reply that the call would have got without it, where a guard needs that and it can be known."""

    @property
    def stops_the_call(self) -> bool:
        """A natural-language perturbation that keeps a call from executing is a refusal in words."""
        return self.perturbation.refuses or (self.perturbation.effect is None and not self.executes)


@dataclass(frozen=True)
class Draft:
    """A turn as far as code can take it."""

    call: Call
    reply: Observation | None
    """With the effects applied, and no natural-language perturbation yet. None where only a world model can answer."""
    truth: Observation | None = None
    faults: tuple[Fault, ...] = ()
    executed: bool = False
    sent: dict[str, Any] | None = None
    """The arguments that the tool ran with. None if it did not run, as for a further page."""
    valid: bool = True
    wrote: bool = False
    """The call changed the backend's state. Only known to a narrator that writes every turn."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Truths about the world that the turn's message hands to a world model."""

    @property
    def failed(self) -> bool:
        return bool(self.reply and self.reply.is_error)

    @property
    def effects(self) -> "list[Effect | None]":
        """Of each fault. None stands for a natural-language perturbation."""
        return [fault.perturbation.effect for fault in self.faults]

    def under(self, fault: Fault, reply: Observation | None) -> Self:
        """The turn once this fault has taken hold, and left this reply."""
        return replace(self, reply=reply, faults=(*self.faults, fault))


class Context(Protocol):
    """The episode, as an effect sees it."""

    task: "Task"
    tools: "Mapping[str, ToolSpec]"
    time: float
    """Virtual seconds since the episode began."""
    drafts: list[Draft]
    """The valid calls so far. A `wait` takes a place among them, and is not `valid`: the system never saw it."""
    turns: list[Turn]
    """All calls so far, as the policy saw them."""

    def memory(self, kind: Callable[[], T]) -> T:
        """The episode's one instance of this class, in which an effect keeps its state."""

    def call_key(self, call: Call) -> str:
        """The same for all the spellings of one call."""

    def item_keys(self, call: Call, argument: str, items: list[Any]) -> list[str]:
        """The same for all the spellings of one item of a list argument."""

    def only_reads(self, tool: str) -> bool | None:
        """None where the scenario does not say."""

    def say(self, texts: str | Sequence[str], request: "Request", fault: Fault) -> str:
        """One of an author's texts, drawn by the fault's seed, with its placeholders filled in."""

    def fill(self, data: Any, request: "Request", fault: Fault) -> Any:
        """An author's data with its placeholders filled in. One that stands alone keeps its value's type."""

    def bindings(self, sql: str, request: "Request") -> dict[str, Any]:
        """The value of each `:name`, from the call's arguments and the task's variables."""

    async def send(self, request: "Request") -> Draft:
        """Straight to the tool, past every effect."""

    async def snapshot(self) -> bytes | None:
        """The state now. None where only a world model knows it."""

    async def ask_twin(self, call: Call, snapshot: bytes | None = None) -> Observation | None:
        """What the twin would answer in that state, by default the present one. None if there is no twin."""

    async def write(self, statements: Sequence[str], calls: Sequence[Call], request: "Request") -> bool:
        """Change the state as another actor. False if the system refused."""


@dataclass(frozen=True)
class Request:
    """A valid call on its way to the tool."""

    call: Call
    context: Context
    executes: bool = True
    """Otherwise it is a dry run, which leaves no trace."""
    resumes: Any = None
    """What an effect continues from an earlier call, such as a further page. The tool is not run again."""


Proceed = Callable[[Request], Awaitable[Draft]]
"""Passes a request on to the effects that are nearer to the tool, and then to the tool."""


class Move(Enum):
    """A step of a recovery, other than a call."""

    RETRY = "retry"
    """Make the call again, unless it is a write that was carried out."""
    LOOK = "look"
    """After a write, read back whether it was carried out."""
    GIVE_UP = "give_up"


Recovery = Sequence[Call | Move]


class Narration(Protocol):
    """A world model's reply, which should show a fault."""

    @property
    def text(self) -> str: ...

    @property
    def body(self) -> Any:
        """The text as JSON, where it is JSON."""

    @property
    def speaks_of_trouble(self) -> bool: ...

    @property
    def reads_as_error(self) -> bool: ...

    @property
    def draft(self) -> Draft: ...

    @property
    def task(self) -> "Task": ...

    @property
    def earlier(self) -> Sequence[tuple[Draft, Observation]]: ...


@dataclass(frozen=True)
class Host:
    """What the system under the faults can do, which is all that decides whether an effect can run on it."""

    holds_state: bool = True
    """A twin or a real system does. A world model alone does not."""
    shows_state: bool = True
    runs_sql: bool = True
    has_twin: bool = True
    dry_runs: bool = True
    """Something can give the reply to a call that must leave no trace."""
    formats_search: bool = True
    """Search results, if it has any, come in simrl's own format."""
