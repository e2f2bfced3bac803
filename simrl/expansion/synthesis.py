"""From seeds to generated tasks: draw a candidate, and keep it if it is new and passes the audit of `simrl check`."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any

from simrl.core.calls import to_json
from simrl.core.draws import stream
from simrl.core.errors import EnvironmentFailure, InputError
from simrl.core.state import SqlError
from simrl.core.validation import validate
from simrl.expansion.dry_runs import DryRunner
from simrl.expansion.framing import framed, verbs_of
from simrl.expansion.goals import INTERFERENCE, UNSOLVED, draw_goals, joined
from simrl.expansion.plans import Unfit
from simrl.expansion.seeds import Seed
from simrl.expansion.states import vary
from simrl.expansion.variety import SAME_STATE, Content, GeneratedTask, plain, similarity
from simrl.rollout.audit import IDLE_PASSES, audit
from simrl.scenario.schema import TaskSpec
from simrl.scenario.tasks import Task, generated
from simrl.scenario.variables import fill_text

_TRIES = 4
"""For one choice of seeds and size. With only one, few environments would be hard, since those fail more often."""
_PATIENCE = 120
"""Candidates in a row that a seed may lose before it counts as used up."""


@dataclass(frozen=True)
class Difficulty:
    goals: int = 3
    """The most that one task asks for."""
    scale: int = 4
    """How many times their size tables may grow to."""


class Synthesizer:
    def __init__(self, runner: DryRunner, seeds: Sequence[Seed], difficulty: Difficulty) -> None:
        self.dropped: Counter[str] = Counter()
        self._runner = runner
        self._scenario = runner.scenario
        self._seeds = seeds
        self._difficulty = difficulty
        self._verbs = verbs_of(self._scenario)
        self._ids = {task.id for task in self._scenario.tasks}
        self._numbers = count(1)
        self._states: defaultdict[tuple[str, frozenset[str]], list[Content]] = defaultdict(list)
        """Those kept so far for each setting and set of requests."""

    async def generate(self, key: int) -> AsyncIterator[GeneratedTask]:
        """Each seed leads in turn, until all are used up."""
        misses: Counter[str] = Counter()
        for generation in count():
            if not (leading := [seed for seed in self._seeds if misses[seed.spec.id] < _PATIENCE]):
                return
            for lead in leading:
                rng = stream("expand", key, lead.spec.id, generation)
                seeds, scale = self._company(lead, rng), rng.randint(1, self._difficulty.scale)
                for _ in range(_TRIES):
                    misses[lead.spec.id] += 1
                    if generated := await self._attempt(seeds, scale, rng):
                        misses[lead.spec.id] = 0
                        yield generated
                        break

    def _company(self, lead: Seed, rng: Random) -> list[Seed]:
        """From the lead's side of the split. An episode has one answer, so there is one question at most: the last."""
        chosen = [lead]
        peers = [seed for seed in self._seeds if seed.plan and (seed.split, seed.setting) == (lead.split, lead.setting)]
        for _ in range(rng.randrange(self._difficulty.goals)):
            asked = any(seed.is_question for seed in chosen)
            if options := [seed for seed in peers if not (asked and seed.is_question)]:
                chosen.append(rng.choice(options))
        return sorted(chosen, key=lambda seed: seed.is_question)

    async def _attempt(self, seeds: Sequence[Seed], scale: int, rng: Random) -> GeneratedTask | None:
        try:
            return await self._synthesize(seeds, scale, rng)
        except Unfit as unfit:
            self.dropped[str(unfit)] += 1
        except (InputError, SqlError, EnvironmentFailure):
            self.dropped["a query, a generator or the twin breaks"] += 1
        return None

    async def _synthesize(self, seeds: Sequence[Seed], scale: int, rng: Random) -> GeneratedTask:
        lead = generated(seeds[0].spec, rng, self._scenario.limits)
        if lead.split not in (None, seeds[0].split):
            raise Unfit("its generator put it on the other side of the split")
        pools = seeds[0].pools if all(seed.follows_state for seed in seeds) else {}
        state = vary(self._scenario, lead, pools, scale, rng)
        drafts = [
            (seed, state.given_to(spec, rng.choice(seed.wordings or [spec.prompt])))
            for seed, spec in zip(seeds, [lead, *(seed.spec for seed in seeds[1:])], strict=True)
        ]
        goals = await draw_goals(self._runner, drafts, state.built, rng)

        requests = [goal.task.prompt for goal in goals]
        others = self._states[seeds[0].setting, frozenset(map(plain, requests))]
        if any(similarity(state.content, other) >= SAME_STATE for other in others):
            raise Unfit("it is a near-duplicate")
        task, prompt = await joined(self._runner, goals), framed(requests, self._verbs, rng)
        record = _record(task, prompt, goals[0].spec)
        await self._audit(record, len(goals))
        others.append(state.content)
        names = tuple(seed.spec.id for seed in seeds)
        heading = {"id": self._new_id(names)} | ({"split": seeds[0].split} if seeds[0].split else {})
        return GeneratedTask(
            line=to_json(heading | record),
            seeds=names,
            is_test=seeds[0].split == "test",
            wordings=tuple(goal.spec.prompt for goal in goals),
            prompt=prompt,
            content=state.content,
            rows=state.rows,
            solution=to_json(record["solution"]),
            calls=sum(len(goal.alone.turns) for goal in goals),
        )

    async def _audit(self, record: dict[str, Any], goals: int) -> None:
        """Of the task as it will be read back."""
        spec = validate(TaskSpec, {"id": "candidate"} | record)
        (result,) = await audit(self._scenario.model_copy(update={"tasks": (spec,)}), seeds=1)
        if result.unverified:
            raise Unfit(result.unverified[0])
        if any(problem.cause.endswith(IDLE_PASSES) for problem in result.problems):
            raise Unfit(IDLE_PASSES)
        if result.problems:
            raise Unfit(INTERFERENCE if goals > 1 else UNSOLVED)

    def _new_id(self, seeds: Sequence[str]) -> str:
        ids = (f"{'+'.join(seeds)}.{number}" for number in self._numbers)
        return next(new for new in ids if new not in self._ids)


def _record(task: Task, prompt: str, spec: TaskSpec) -> dict[str, Any]:
    """The keys of a task in which nothing is left to chance."""
    if fill_text(prompt, task.vars) != prompt:
        raise Unfit("a value in its prompt would be read as a {variable}")
    assert task.solution is not None
    steps = [{"name": call.name, "arguments": call.arguments} for call in task.solution.calls]
    record = {
        "system": spec.system,
        "prompt": prompt,
        "vars": {name: [value] for name, value in task.vars.items()},
        "tools": spec.tools and list(spec.tools),
        "state": spec.state and spec.state.model_dump(mode="json", by_alias=True, exclude_unset=True),
        "checks": [check.model_dump(mode="json", by_alias=True, exclude_unset=True) for check in task.checks],
        "solution": [*steps, *([{"answer": task.solution.answer}] if task.solution.answer else [])],
    }
    return {key: value for key, value in record.items() if value or key == "solution"}
