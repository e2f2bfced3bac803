"""Tasks: what a task of the scenario file becomes once a seed has picked its variables and its state."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from simrl.core.calls import Call, Tool, to_json
from simrl.core.documents import located
from simrl.core.draws import seed_for, stream, uniform
from simrl.core.episode import Message
from simrl.core.errors import InputError, Place
from simrl.core.renames import accepts_old_name
from simrl.core.state import SqlError, State
from simrl.core.validation import validate
from simrl.scenario.builtin_tools import builtin_tools
from simrl.scenario.checks import Check, Combination, TableCheck, simple_checks
from simrl.scenario.contained import run_contained
from simrl.scenario.fingerprints import describe, fingerprint
from simrl.scenario.gold import GoldTable
from simrl.scenario.hidden_state import DrawnState, StateSpec
from simrl.scenario.perturbation import Perturbation, Split
from simrl.scenario.schema import CallStep, Limits, Reward, Scenario, Step, TaskSpec
from simrl.scenario.tools import offer
from simrl.scenario.user import User
from simrl.scenario.variables import Choice, Lookup, TooFewRows, as_text, fill, fill_text
from simrl.worlds.questions import Question

_MAX_DRAWS = 200
_RANDOM = re.compile(r"\brandom(blob)?\s*\(", re.IGNORECASE)


@dataclass(frozen=True)
class Script:
    """Calls to make in order, whatever comes back, and then an answer."""

    calls: tuple[Call, ...] = ()
    answer: str = ""
    earlier_answers: tuple[Message, ...] = ()
    """In a conversation, those that end a turn before the script ends."""

    @classmethod
    def of(cls, steps: Sequence[Step], values: dict[str, Any]) -> Self:
        return cls.of_steps(
            Call.parse(s.name, fill(s.arguments, values))
            if isinstance(s, CallStep)
            else as_text(fill(s.answer, values))
            for s in steps
        )

    @classmethod
    def of_steps(cls, steps: Iterable[Call | str]) -> Self:
        calls: list[Call] = []
        answers: list[Message] = []
        for step in steps:
            if isinstance(step, Call):
                calls.append(step)
            else:
                answers.append(Message("assistant", step, after=len(calls)))
        last = answers.pop().text if answers and answers[-1].after == len(calls) else ""
        return cls(tuple(calls), last, tuple(answers))

    @property
    def steps(self) -> list[Call | str]:
        """Its calls and answers, in order."""
        steps: list[Call | str] = [*self.calls, self.answer]
        for answer in reversed(self.earlier_answers):
            steps.insert(answer.after, answer.text)
        return steps


@accepts_old_name("image", "initial_state")
@dataclass(frozen=True)
class Task:
    """Everything that the rollouts of a group share. A policy sees only `system`, `prompt` and `tools`."""

    id: str
    seed: int
    prompt: str
    tools: tuple[Tool, ...]
    vars: dict[str, Any]
    initial_state: bytes
    notes: str
    checks: tuple[Check, ...]
    solution: Script | None
    limits: Limits
    fingerprint: str
    """Of the prompt, the user and the initial state: two tasks with the same one are the same task."""
    split: Split
    perturbations: tuple[Perturbation, ...]
    scenario: str = ""
    """The name of the scenario that it was drawn from."""
    fingerprint_as_drawn: str = ""
    """Also of the order that its rows were drawn in. An exported dataset holds this one."""
    reward: Reward | None = None
    """In place of the scenario's, where a run trains with another."""
    system: str = ""
    user: User | None = None
    """With one, an answer of the agent's ends only a turn."""

    @property
    def image(self) -> bytes:
        """The name of `initial_state` in release 0.1."""
        return self.initial_state

    def under(self, perturbations: Iterable[Perturbation], step: int | None = None) -> Self:
        """The same task with these perturbations on, their ramps at a training step or else at their end."""
        return replace(self, perturbations=tuple(p.at_step(step) for p in perturbations))

    def without_user_model(self) -> Self:
        """To play its solution offline: a script stands in for the model, and tells all that it knows at each turn."""
        if not (self.user and self.user.goal):
            return self
        replies = len(self.solution.earlier_answers) if self.solution else 0
        return replace(self, user=User(says=("\n".join(self.user.texts),) * replies))


def make_task(scenario: Scenario, task_id: str | None = None, seed: int = 0) -> Task:
    """A task of the scenario (by default its first) under its training perturbations."""
    return draw_task(scenario, scenario.task(task_id), seed)


def draw_task(scenario: Scenario, spec: TaskSpec, seed: int) -> Task:
    rng = stream("task", spec.id, seed)
    for attempt in range(_MAX_DRAWS):
        try:
            return draw_once(scenario, generated(spec, rng, scenario.limits), seed, rng, attempt=attempt)
        except TooFewRows as error:
            lookup = error.lookup
    cause = f"task {spec.id!r}: in {_MAX_DRAWS} draws, this query never gave {max(lookup.at_least, 1)} or more rows"
    raise InputError.at(lookup.place("sql"), cause)


def state_of(scenario: Scenario, spec: TaskSpec) -> StateSpec:
    return scenario.state.overridden_by(spec.state) if spec.state else scenario.state


def is_fixed(scenario: Scenario, spec: TaskSpec) -> bool:
    """Whether every seed gives the same task."""
    state, variables = state_of(scenario, spec), (scenario.vars | spec.vars).values()
    return (
        not (spec.generator or state.world or _RANDOM.search(state.ddl))
        and all(isinstance(table, list) for table in state.tables.values())
        and all(isinstance(variable, Choice) and len(variable.values[:2]) == 1 for variable in variables)
    )


def draw_once(
    scenario: Scenario, spec: TaskSpec, seed: int, rng: Random, built: DrawnState | None = None, attempt: int = 0
) -> Task:
    """Raises `TooFewRows`. Any generator has already run. `built` is the state, where that is already drawn."""
    variables = scenario.vars | spec.vars
    values = {name: rng.choice(v.values) for name, v in variables.items() if isinstance(v, Choice)}
    state = state_of(scenario, spec)
    split, question, sql_seed = spec.split, None, seed_for("sql", spec.id, seed, attempt)
    if state.world:
        # The split picks the world, so that no world holds both training and test tasks.
        split = split or ("test" if rng.random() < scenario.holdout else "train")
        world, question = state.world.draw(split, rng)
        name_of_world = describe((world.theme, world.number))
        drawn = DrawnState(world.snapshot, name_of_world, name_of_world)
        values |= {"question": question.text, "subject": question.subject, "columns": question.columns}
        values |= {"theme": world.theme, "world": world.number}
    else:
        try:
            drawn = built or state.draw(values, rng, sql_seed)
        except (SqlError, ValueError) as error:
            raise InputError.at((spec if spec.state else scenario).place("state"), f"state: {error}") from None
    snapshot = drawn.snapshot
    for name, lookup in variables.items():
        if isinstance(lookup, Lookup):
            try:
                values[name] = lookup.draw(drawn.snapshot_for(lookup.sql), values, rng, seed_for(sql_seed, name))
            except SqlError as error:
                raise InputError.at(lookup.place("sql"), f"variable {name!r}: {error}") from None
    prompt = fill_text(spec.prompt, values).strip()
    system = fill_text(scenario.system if spec.system is None else spec.system, values).strip()
    user = spec.user and spec.user.filled(values)
    # The scenario's own system prompt is left out, so that rewording it moves no task to the other split.
    asked = to_json([prompt, spec.system and system, user and user.texts]) if user or spec.system else prompt
    identity = fingerprint(asked, drawn.description)
    solution = None if spec.solution is None else Script.of(spec.solution, values)
    if (
        question
        and not solution
        and any(isinstance(c, TableCheck) and c.table == "world" for c in simple_checks(spec.checks))
    ):
        solution = Script(question.calls, question.answer)
    own_tools = (offer(tool, scenario) for tool in scenario.tools if not spec.tools or tool.name in spec.tools)
    return Task(
        id=spec.id,
        seed=seed,
        prompt=prompt,
        tools=(*own_tools, *builtin_tools(scenario)),
        vars=values,
        initial_state=snapshot,
        notes=fill_text(state.notes, values).strip(),
        checks=tuple(
            _with_gold(check.filled(values), question, snapshot, values, sql_seed) for check in spec.all_checks
        ),
        solution=solution,
        limits=scenario.limits,
        fingerprint=identity,
        split=split or ("test" if uniform("holdout", identity) < scenario.holdout else "train"),
        perturbations=(),
        scenario=scenario.name,
        fingerprint_as_drawn=identity if drawn.as_drawn == drawn.description else fingerprint(asked, drawn.as_drawn),
        system=system,
        user=user,
    ).under(scenario.perturbations_for("perturbed"))


def _with_gold(check: Check, question: Question | None, snapshot: bytes, values: dict[str, Any], seed: int) -> Check:
    """A table check with its rows, wherever they come from, and with its defaults filled in."""
    if isinstance(check, Combination):
        return check.mapped(lambda part: _with_gold(part, question, snapshot, values, seed))
    if not isinstance(check, TableCheck):
        return check
    try:
        if isinstance(check.table, GoldTable):
            table, rows = check.table, fill(check.table.rows, values)
            if table.sql:
                with State(snapshot, seed) as initial:
                    rows = initial.query(table.sql, values)
        elif question:
            table, rows = GoldTable.model_construct(), question.gold
        else:
            raise ValueError("`world` needs a `state.world` to draw the question")
        gold = GoldTable.model_construct(**dict(table.completed(rows)), rows=rows)
    except (SqlError, ValueError) as error:
        raise InputError.at(check.place(), f"table: {error}") from None
    return check.model_copy(update={"table": gold})


def generated(spec: TaskSpec, rng: Random, limits: Limits) -> TaskSpec:
    """The task, with the keys that its Python generator returns."""
    if spec.generator is None:
        return spec
    generate = spec.generator.load()
    try:
        keys = run_contained(lambda: dict(generate(rng)), limits.python)
    except Exception as error:
        raise spec.generator.blame(error) from None
    # A generator has already chosen, so a list among its variables is a value.
    keys["vars"] = {name: [value] for name, value in keys.get("vars", {}).items()}
    written = {name: getattr(spec, name) for name in spec.model_fields_set - {"generator"}}
    place = spec.place("generator") or Place(spec.generator.file)
    return validate(TaskSpec, located(written | keys | {"vars": spec.vars | keys["vars"]}, place))
