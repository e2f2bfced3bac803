"""Entries of `tasks` that may draw the same task for different splits, and which split gets such a task.

The answer depends on the scenario and the task alone. So no evaluation, however large or late, meets a training task.
"""

import re
from collections.abc import Iterator, Sequence

from simrl.core.draws import digest, uniform
from simrl.core.errors import Problem
from simrl.scenario.fingerprints import content_digest
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Task, draw_task, is_fixed, state_of
from simrl.scenario.variables import Choice, as_text, fill_text, split_placeholders

_SAMPLED = 200
"""Seeds drawn from each such entry. An entry with few different tasks so keeps all of them."""
_WHOLE_NUMBER = re.compile(r"-?([0-9]{1,19})")


class Overlap:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._literal: dict[str, list[TaskSpec]] = {}
        self._templated: dict[str, list[TaskSpec]] = {}
        """By the words that their prompts begin with."""
        self._rivals: dict[str, list[TaskSpec]] = {}
        self._claims: dict[tuple[str, ...], dict[str, Split]] = {}
        self._samples: dict[str, dict[str, Split]] = {}
        has_both_splits = scenario.holdout or any(spec.split == "test" for spec in scenario.tasks)
        for spec in scenario.tasks if has_both_splits else ():
            if state_of(scenario, spec).world:
                continue  # Each split has worlds or subjects of its own.
            if (prompt := self._only_prompt(spec)) is None:
                opening = "" if spec.generator else _unspaced(split_placeholders(spec.prompt)[0])
                self._templated.setdefault(opening, []).append(spec)
            else:
                self._literal.setdefault(prompt, []).append(spec)

    def allows(self, task: Task) -> bool:
        """Whether the task may be used in its split."""
        if not (rivals := self._rivals_for(task.prompt)):
            return True
        identity = _identity(task)
        if claimed := self._claimed_by(rivals).get(identity):
            return claimed == task.split
        if len({self._side(spec) for spec in rivals if not is_fixed(self._scenario, spec)}) < 2:
            return True
        # Both splits may have too many tasks to list, so each gives up a share of its own.
        share = self._scenario.holdout or 0.5
        return (uniform("holdout", task.fingerprint) < share) == (task.split == "test")

    def problems(self, seeds: int) -> Iterator[Problem]:
        """Where the first seeds of two entries give one task to both splits. At most one for each entry."""
        owners: dict[str, Task] = {}
        for spec in self._suspects():
            for task in self._draws(spec, seeds):
                if not self._rivals_for(task.prompt):
                    continue
                if (other := owners.setdefault(_identity(task), task)).split != task.split:
                    cause = f"task {task.id!r} ({task.split}) has the prompt and state of {other.id!r} ({other.split})"
                    yield Problem(cause, spec.place())
                    break

    def _suspects(self) -> list[TaskSpec]:
        ids = {spec.id for specs in self._templated.values() for spec in specs}
        ids |= {spec.id for prompt, specs in self._literal.items() if self._rivals_for(prompt) for spec in specs}
        return [spec for spec in self._scenario.tasks if spec.id in ids]

    def _rivals_for(self, prompt: str) -> list[TaskSpec]:
        """The entries that could write this prompt, if they might not agree on a task's split."""
        if prompt not in self._rivals:
            text = _unspaced(prompt)
            alike = (spec for opening, specs in self._templated.items() if text.startswith(opening) for spec in specs)
            specs = [*self._literal.get(prompt, ()), *(spec for spec in alike if self._could_write(spec, text))]
            sides = {self._side(spec) for spec in specs}
            # With no `split`, the fingerprint decides, and one state that is written in two ways has two.
            is_written_twice = sides == {None} and len(specs) > 1 and any(spec.state for spec in specs)
            self._rivals[prompt] = specs if len(sides) > 1 or is_written_twice else []
        return self._rivals[prompt]

    def _claimed_by(self, rivals: Sequence[TaskSpec]) -> dict[str, Split]:
        """The tasks that their first seeds draw. One that both splits draw is kept for testing."""
        if (ids := tuple(spec.id for spec in rivals)) not in self._claims:
            claims = [claim for spec in rivals for claim in self._sample(spec).items()]
            self._claims[ids] = dict(sorted(claims, key=lambda claim: claim[1] == "test"))
        return self._claims[ids]

    def _sample(self, spec: TaskSpec) -> dict[str, Split]:
        if spec.id not in self._samples:
            self._samples[spec.id] = {_identity(task): task.split for task in self._draws(spec, _SAMPLED)}
        return self._samples[spec.id]

    def _draws(self, spec: TaskSpec, seeds: int) -> Iterator[Task]:
        return (draw_task(self._scenario, spec, seed) for seed in range(1 if is_fixed(self._scenario, spec) else seeds))

    def _side(self, spec: TaskSpec) -> Split | None:
        return spec.split or (None if self._scenario.holdout else "train")

    def _only_prompt(self, spec: TaskSpec) -> str | None:
        variables = self._scenario.vars | spec.vars
        named = {name: variables[name] for name in split_placeholders(spec.prompt)[1::2] if name in variables}
        settled = {name: v.values[0] for name, v in named.items() if isinstance(v, Choice) and len(v.values[:2]) == 1}
        return None if spec.generator or len(settled) < len(named) else fill_text(spec.prompt, settled).strip()

    def _could_write(self, spec: TaskSpec, text: str) -> bool:
        """Never wrongly no. `text` has no spaces, since a prompt is trimmed once it is filled in."""
        if spec.generator:
            return True
        variables, ends = self._scenario.vars | spec.vars, {0}
        for index, piece in enumerate(split_placeholders(spec.prompt)):
            variable = variables.get(piece) if index % 2 else None
            if variable is None:
                ends = _after_any([f"{{{piece}}}" if index % 2 else piece], text, ends)
            elif not isinstance(variable, Choice):
                ends = set(range(min(ends), len(text) + 1))
            elif variable.range:
                numbers = (found for end in ends if (found := _WHOLE_NUMBER.match(text, end)))
                spans = ((n.start(), stop) for n in numbers for stop in range(n.start(1) + 1, n.end() + 1))
                ends = {stop for start, stop in spans if int(text[start:stop]) in variable.values}
            else:
                ends = _after_any(list(map(as_text, variable.values)), text, ends)
            if not ends:
                return False
        return len(text) in ends


def _after_any(pieces: list[str], text: str, starts: set[int]) -> set[int]:
    return {start + len(piece) for piece in map(_unspaced, pieces) for start in starts if text.startswith(piece, start)}


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _identity(task: Task) -> str:
    """Slower than the fingerprint, but the same however two entries write one state."""
    return digest(task.prompt, task.system, task.user and task.user.texts, content_digest(task.initial_state))
