"""Seeds: what is known about a task before its generated tasks are drawn, and which seeds are kept for testing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simrl.core.calls import to_json
from simrl.core.draws import digest
from simrl.core.state import State
from simrl.expansion.dry_runs import RUBRIC, DryRunner
from simrl.expansion.plans import Column, Plan, Unfit, as_column, generalized, leaves, mentions
from simrl.expansion.solving import MAX_CALLS, find_plan
from simrl.expansion.states import MAX_VARIED_ROWS, ValuePool, state_variables, value_pools
from simrl.expansion.variety import plain
from simrl.scenario.checks import AnswerCheck, RubricCheck, TableCheck, simple_checks
from simrl.scenario.hidden_state import StateSpec
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Task, draw_task, state_of
from simrl.scenario.variables import Lookup, placeholders

_TRIAL_DRAWS = 5


@dataclass(frozen=True)
class Seed:
    spec: TaskSpec
    """With no checks and no generator, it came from a trace: its checks are to come from what its plan does."""
    plan: Plan | None
    """None where a generator writes the solution."""
    wordings: tuple[str, ...]
    family: str
    """Seeds of one family are too alike to be on different sides of the split."""
    split: Split | None
    is_question: bool
    follows_state: bool = False
    """The plan remembers nothing of the state, so it may be tried on another."""
    pools: Mapping[str, ValuePool] = field(default_factory=dict)
    setting: str = ""
    """Seeds can be composed if they have the same: one state, one set of tools and one system prompt."""
    note: str = ""


def cells_of(task: Task) -> list[Any]:
    """Each different value in the initial tables."""
    with State(task.initial_state) as state:
        return list(dict.fromkeys(cell for cell in leaves(state.tables()) if cell is not None))


def is_common_knowledge(value: Any, scenario: Scenario) -> bool:
    """Whether a policy could pass this value knowing only the tools' schemas, or the replies that it has had."""
    if value in (None, "") or isinstance(value, bool | Column):
        return True
    return isinstance(value, str) and any(value in leaves(tool.parameters) for tool in scenario.tools)


async def task_seed(runner: DryRunner, spec: TaskSpec) -> Seed:
    scenario = runner.scenario
    state = seed_state(scenario, spec)
    draws = [draw_task(scenario, spec, number) for number in range(_TRIAL_DRAWS)]
    if draws[0].user:
        raise Unfit("it is a conversation, and only single requests are grown")
    if any(isinstance(check, RubricCheck) for check in simple_checks(draws[0].checks)):
        raise Unfit(RUBRIC)
    is_question = any(isinstance(check, AnswerCheck | TableCheck) for check in simple_checks(draws[0].checks))
    if spec.generator:
        note = "its generator draws the state and the wording, and it is not composed"
        return Seed(spec, None, (), spec.id, spec.split, is_question, setting=f"generator {spec.id}", note=note)

    plan, note = None, ""
    remembered: list[Any] = []
    if spec.solution is not None:
        plan, remembered = await _own_plan(runner, spec, draws[0], is_question)
    has_given_rows = any(isinstance(table, list) and table for table in state.tables.values())
    if not is_question and (plan is None or (remembered and has_given_rows)):
        told = [(f"{{{name}}}", draws[0].vars[name]) for name in sorted(placeholders(spec.prompt) & set(draws[0].vars))]
        told += [(cell, cell) for cell in cells_of(draws[0]) if mentions(spec.prompt, cell)]
        if found := await find_plan(runner, draws, told):
            plan, remembered, note = found, [], f"solved by {', '.join(call.name for call in found.calls)}"
    if plan is None:
        searched = "" if is_question else f", and none of up to {MAX_CALLS} calls was found"
        raise Unfit(f"it has no solution{searched}; write one")
    if remembered and has_given_rows:
        note = (
            f"its given rows stay as they are, since its solution just knows {to_json(remembered[0])[:40]}; "
            "read that with a {sql: ...} variable"
        )
    seed = Seed(spec, plan, (spec.prompt,), spec.prompt, spec.split, is_question, not remembered, note=note)
    return await with_value_pools(seed, runner, draws[0])


async def with_value_pools(seed: Seed, runner: DryRunner, task: Task) -> Seed:
    """With its setting, and with what it takes to vary its given tables."""
    spec, state = seed.spec, state_of(runner.scenario, seed.spec)
    seed = replace(seed, setting=digest(spec.state and spec.state.model_dump(mode="json"), spec.tools, spec.system))
    if not (seed.plan and seed.follows_state):
        return seed
    await runner.start(task)
    await runner.follow(seed.plan, task.vars)
    pools = value_pools(state, runner.initial, await runner.state())
    large = [name for name, rows in state.tables.items() if isinstance(rows, list) and len(rows) > MAX_VARIED_ROWS]
    notes = [seed.note, *(f"{name} has over {MAX_VARIED_ROWS} rows, and stays as it is" for name in large)]
    return replace(seed, pools=pools, note="; ".join(filter(None, notes)))


def seed_state(scenario: Scenario, spec: TaskSpec) -> StateSpec:
    if (state := state_of(scenario, spec)).world:
        raise Unfit("a fictional world draws its own states and questions; raise its train_worlds")
    return state


async def _own_plan(runner: DryRunner, spec: TaskSpec, task: Task, is_question: bool) -> tuple[Plan, list[Any]]:
    """The task's solution as a plan, and the values in it that are true of this state only."""
    scenario, plan = runner.scenario, Plan.of(spec.solution or ())
    await runner.start(task)
    dry_run = await runner.follow(plan, task.vars)
    if not await runner.succeeded(dry_run.script.answer):
        raise Unfit("its solution fails; run `simrl check`")

    state, cells = state_of(scenario, spec), cells_of(task)
    looked_up = {name for name, variable in (scenario.vars | spec.vars).items() if isinstance(variable, Lookup)}
    knowable = looked_up | placeholders(spec.prompt) | state_variables(state)

    def is_variable(value: Any) -> bool:
        return isinstance(value, str) and bool(used := placeholders(value) & task.vars.keys()) and used <= knowable

    def is_known(value: Any) -> bool:
        if isinstance(value, str) and placeholders(value) & task.vars.keys():
            return is_variable(value)
        is_own_text = isinstance(value, str) and value not in cells and not state.files
        return is_common_knowledge(value, scenario) or mentions(spec.prompt, value) or is_own_text

    observations = [turn.observation for turn in dry_run.turns]
    plan, replies = generalized(plan, observations, lambda value: all(map(is_known, leaves(value))))
    remembered = [value for call in plan.calls for value in leaves(call.arguments) if not is_known(value)]
    if is_question and not is_variable(plan.answer):
        # Even an answer that the prompt offers, such as yes, depends on the state.
        plan = replace(plan, answer=as_column(plan.answer, replies))
        remembered += [] if isinstance(plan.answer, Column) else [plan.answer]
    return plan if is_question else replace(plan, answer=""), remembered


def with_splits(seeds: Sequence[Seed], holdout: float) -> list[Seed]:
    """Whole families are kept for testing: the same ones whatever `--seed` is. With none, nothing is marked."""
    seeds = _with_families_joined(seeds)
    marked: dict[str, Split] = {seed.family: seed.split for seed in seeds if seed.split}
    families = sorted({seed.family for seed in seeds} - marked.keys(), key=lambda family: digest("holdout", family))
    fewest = int(holdout > 0 and "test" not in marked.values())
    held = families[
        : min(max(round(holdout * len(families)), fewest), len(families) - ("train" not in marked.values()))
    ]
    if not held and "test" not in marked.values():
        return list(seeds)
    marked |= dict.fromkeys(held, "test")
    return [replace(seed, split=seed.split or marked.get(seed.family, "train")) for seed in seeds]


def _with_families_joined(seeds: Sequence[Seed]) -> list[Seed]:
    """Traces may meet one request with different calls, and must not put it on both sides for that."""
    joined = {seed.family: {seed.family} for seed in seeds}
    first_asked_in: dict[str, str] = {}
    for seed in seeds:
        for wording in seed.wordings:
            families = joined[seed.family] | joined[first_asked_in.setdefault(plain(wording), seed.family)]
            joined |= dict.fromkeys(families, families)
    return [replace(seed, family=min(joined[seed.family])) for seed in seeds]
