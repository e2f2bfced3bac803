"""The scenario file, once its includes and paths are resolved."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from simrl.core.calls import Call
from simrl.core.draws import digest
from simrl.core.errors import InputError, suggest
from simrl.core.text import counted
from simrl.core.validation import Model, Name
from simrl.scenario.checks import Check
from simrl.scenario.code import Code
from simrl.scenario.contained import TimeLimit
from simrl.scenario.hidden_state import StateSpec
from simrl.scenario.parameters import arguments, resolved
from simrl.scenario.perturbation import Perturbation, Split
from simrl.scenario.real import AnyReal
from simrl.scenario.real.http import Route
from simrl.scenario.targets import only_reads
from simrl.scenario.user import MOST_TURNS, AfterTurn, User
from simrl.scenario.variables import Variable, VariableName

FORMAT_VERSION = 1

Domain = Literal["mcp", "search", "terminal", "swe", "web", "os", "android"]
Condition = Literal["clean", "perturbed", "heldout", "all"]


def _statements(sql: Any) -> Any:
    return [sql] if isinstance(sql, str) else sql


class ToolSpec(Model):
    name: Name
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    output_schema: dict[str, Any] | None = None
    read_only: bool | None = None
    """MCP's `readOnlyHint`. It decides whether `tools: reads` or `tools: writes` takes this tool."""
    sql: Annotated[tuple[Name, ...], BeforeValidator(_statements, json_schema_input_type=str | list[str] | None)] = ()
    reply: Literal["rows", "row", "value"] = "rows"
    """What `sql` answers with: all its rows, the first as one object, or that row's first cell as it stands."""
    http: Route | None = None
    """The request that answers it, where `real.http` names a REST API."""

    @property
    def properties(self) -> dict[str, Any]:
        return arguments(self.parameters).properties

    @property
    def required(self) -> list[str]:
        return arguments(self.parameters).required

    @property
    def only_reads(self) -> bool | None:
        """As it declares, or else by its statements. None where it has neither."""
        return only_reads(self.read_only, self.sql)

    @property
    def defaults(self) -> dict[str, Any]:
        described = {name: resolved(schema, self.parameters) for name, schema in self.properties.items()}
        return {name: schema["default"] for name, schema in described.items() if "default" in schema}


class CallStep(Model):
    name: str
    arguments: Any = Field(default_factory=dict)

    @property
    def call(self) -> Call:
        return Call.parse(self.name, self.arguments)


class AnswerStep(Model):
    answer: Any


def _step_form(value: Any) -> str:
    is_answer = isinstance(value, AnswerStep) or (isinstance(value, dict) and "answer" in value)
    return "the answer" if is_answer else "a call"


Step = Annotated[
    Annotated[CallStep, Tag("a call")] | Annotated[AnswerStep, Tag("the answer")], Discriminator(_step_form)
]


class Demonstration(CallStep):
    """A call and its reply, which show a world model how the real system talks."""

    observation: str
    perturbation: Name | None = None
    """The perturbation that it shows. It is left out wherever that one is off."""


class TaskSpec(Model):
    id: Name
    prompt: str = ""
    system: str | None = None
    """The policy's system prompt, in place of the scenario's."""
    user: User | None = None
    """With one, the task is a conversation."""
    checks: tuple[Check, ...] = ()
    checks_after_turn: dict[PositiveInt, tuple[Check, ...]] = Field(default_factory=dict)
    """By the number of the agent's answer, from 1: what must hold when it gives that answer."""
    vars: dict[VariableName, Variable] = Field(default_factory=dict)
    state: StateSpec | None = None
    tools: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    solution: tuple[Step, ...] | None = None
    split: Split | None = None
    generator: Code | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> "TaskSpec":
        if self.generator is None and not self.prompt.strip():
            raise ValueError(f"task {self.id!r} needs a prompt")
        if self.generator or (self.user and self.user.goal):
            return self  # How many turns it has is not known yet.
        turns = 1 + len(self.user.texts if self.user else ())
        length = f"task {self.id!r} has {counted(turns, 'turn')}: its prompt, and each message of `user.says`"
        if sum(isinstance(step, AnswerStep) for step in (self.solution or ())[:-1]) >= turns:
            if self.user:
                raise ValueError(f"the solution goes on after its last answer; {length}")
            raise ValueError(f"in the solution of {self.id!r}, only the last step may be an answer")
        if (last := max(self.checks_after_turn, default=0)) > turns:
            raise ValueError(f"checks_after_turn names turn {last}, but {length}")
        return self

    @property
    def all_checks(self) -> tuple[Check, ...]:
        """Those after a turn, and then those at the end."""
        by_turn = sorted(self.checks_after_turn.items())
        return (*(AfterTurn.of(turn, check) for turn, checks in by_turn for check in checks), *self.checks)


class Limits(Model):
    calls: Annotated[PositiveInt, Field(le=10_000)] = 50
    turns: Annotated[PositiveInt, Field(le=MOST_TURNS)] = 10
    """The most answers that an agent gives where a model plays the user."""
    observation_chars: Annotated[int, Field(ge=100)] = 200_000
    python_s: Annotated[float, Field(gt=0, le=86_400)] = 20
    """Seconds for one call of the scenario's twin, environment, teacher or task generator."""

    @property
    def python(self) -> TimeLimit:
        return TimeLimit(self.python_s, "limits.python_s")


class Reward(Model):
    partial_credit: bool = False
    """Pay for the share of checks that hold, beyond those that hold when nothing is done."""
    call_cost: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the reward lost for each call beyond the number in the task's solution."""
    give_up: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    """Offers the tool `give_up`. This is what it pays after a fault where the task could still have been done."""
    judge_claims: bool = False
    """Where `give_up` is not offered, a judge model says whether a failed episode's answer claimed success."""


class Scenario(Model):
    version: Literal[1] = 1
    name: Name
    domain: Domain = "mcp"
    description: str = ""
    system: str = ""
    """The policy's system prompt."""
    tools: tuple[ToolSpec, ...] = Field(min_length=1)
    state: StateSpec = Field(default_factory=StateSpec)
    twin: Code | None = None
    real: AnyReal | None = None
    environment: Code | None = None
    """Called with the scenario's environment, it returns the one to run."""
    template: str | None = None
    """The text of the file that `template` names, to use in place of the domain's own."""
    demonstrations: tuple[Demonstration, ...] = ()
    perturbations: tuple[Perturbation, ...] = ()
    vars: dict[VariableName, Variable] = Field(default_factory=dict)
    tasks: tuple[TaskSpec, ...] = Field(min_length=1)
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of drawn tasks kept for testing, where a task names no split."""
    teacher: Code | None = None
    limits: Limits = Field(default_factory=Limits)
    reward: Reward = Field(default_factory=Reward)

    @property
    def has_twin(self) -> bool:
        return self.twin is not None or all(tool.sql for tool in self.tools)

    @property
    def has_grader(self) -> bool:
        """Its real system gives a verdict of its own."""
        return self.real is not None and self.real.has_grader

    @property
    def is_held_out(self) -> bool:
        """All its tasks are for testing."""
        return all(task.split == "test" for task in self.tasks)

    @property
    def tools_by_name(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.tools}

    def task(self, task_id: str | None = None) -> TaskSpec:
        tasks = {task.id: task for task in self.tasks}
        if task_id is not None and task_id not in tasks:
            raise InputError.at(self.place("tasks"), f"there is no task {task_id!r}{suggest(task_id, tasks)}")
        return self.tasks[0] if task_id is None else tasks[task_id]

    def perturbations_for(self, condition: Condition) -> tuple[Perturbation, ...]:
        splits = {"clean": (), "perturbed": ("train",), "heldout": ("test",), "all": ("train", "test")}[condition]
        return tuple(perturbation for perturbation in self.perturbations if perturbation.split in splits)

    def fingerprint(self) -> str:
        """Changes with what the scenario says, and not with where it is kept or with keys added to the format."""
        return digest(self.model_dump(mode="json", exclude_defaults=True))
