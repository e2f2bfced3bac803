"""Drawing tasks for training and for evaluation, so that the two never meet."""

from collections.abc import Iterator, Sequence

from simrl.core.draws import seed_for, stream
from simrl.core.errors import InputError
from simrl.scenario.overlap import Overlap
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import Task, draw_task, is_fixed

_MAX_MISSES = 1_000
_PATIENCE = 32
"""Draws for each different task seen, before concluding that there are no others."""


class TaskSource:
    """Evaluation tasks depend on the scenario alone, so that every seed and arm is scored on the same ones.

    A larger evaluation begins with the tasks of a smaller one, and training does not depend on its size.
    """

    def __init__(
        self, scenario: Scenario, evaluation_size: int, stored: Sequence[Task] = (), first_test: int = 0
    ) -> None:
        """`stored` are the tasks that a resumed run was evaluated on, which another release may have split.

        Scenarios of one run each begin at another `first_test`, or all would be scored on the same seeds.
        """
        self._scenario = scenario
        self._overlap = Overlap(scenario)
        self._examples: dict[tuple[str, Split], Task | None] = {}
        self.has_test_tasks = bool(self._specs("test"))
        self._reserved = {task.fingerprint for task in stored} if self.has_test_tasks else set()
        self.evaluation = list(stored or map(self.evaluation_task, range(first_test, first_test + evaluation_size)))

    @property
    def evaluated_on(self) -> str:
        return "test tasks" if self.has_test_tasks else "training tasks"

    def training(self, purpose: str, seed: int, start: int, size: int) -> list[Task]:
        """A slice of an endless sequence, in which each epoch holds every task of the file once."""
        specs = self._specs("train")
        if not specs:
            raise InputError.at(self._scenario.place("tasks"), "every task has `split: test`; none is left to train on")
        tasks, order = [], specs
        for index in range(start, start + size):
            epoch, position = divmod(index, len(specs))
            if index == start or position == 0:
                order = stream(purpose, seed, epoch).sample(specs, len(specs))
            tasks.append(self._draw(order[position:] + order[:position], "train", seed_for(purpose, seed, index)))
        return tasks

    def evaluation_task(self, index: int) -> Task:
        split: Split = "test" if self.has_test_tasks else "train"
        specs = self._specs(split)
        position = index % len(specs)
        return self._draw(specs[position:] + specs[:position], split, seed_for("evaluation", index))

    def _specs(self, split: Split) -> list[TaskSpec]:
        takes_unmarked = split == "train" or self._scenario.holdout > 0
        return [spec for spec in self._scenario.tasks if spec.split == split or (takes_unmarked and not spec.split)]

    def _draw(self, specs: list[TaskSpec], split: Split, key: int) -> Task:
        """From the first of `specs`, or from the next when that one has nothing in this split."""
        for spec in specs:
            for task in self._candidates(spec, key):
                if self.fits(task, split):
                    return task
                if self._example(spec, split) is None:
                    break
            if example := self._example(spec, split):
                return example
        cause = f"no task is left for the {split} split; tasks with one prompt and initial state count as one"
        raise InputError.at(self._scenario.place("holdout" if self._scenario.holdout else "tasks"), cause)

    def _example(self, spec: TaskSpec, split: Split) -> Task | None:
        """Settled once, from fixed draws, so that a run of bad luck late in training cannot end it."""
        if (spec.id, split) not in self._examples:
            self._examples[spec.id, split], seen = None, set()
            for attempt, task in enumerate(self._candidates(spec, seed_for("example"))):
                if self.fits(task, split):
                    self._examples[spec.id, split] = task
                    break
                seen.add(task.fingerprint)
                if attempt >= _PATIENCE * len(seen):
                    break
        return self._examples[spec.id, split]

    def _candidates(self, spec: TaskSpec, key: int) -> Iterator[Task]:
        attempts = range(1 if is_fixed(self._scenario, spec) else _MAX_MISSES)
        return (draw_task(self._scenario, spec, seed_for(key, attempt) % 2**31) for attempt in attempts)

    def fits(self, task: Task, split: Split) -> bool:
        """Whether a task that was drawn from this scenario may be used in this split."""
        return task.split == split and task.fingerprint not in self._reserved and self._overlap.allows(task)
