"""What every kind of real system can say of itself. A new kind is a subclass, listed in this package's `__init__`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from simrl.core.console import warn
from simrl.core.errors import InputError, Problem
from simrl.core.state import State
from simrl.envs.backends.secrets import missing_secrets
from simrl.envs.obstacles import obstacles
from simrl.envs.protocol import Backend, Meter
from simrl.scenario.checks import FileCheck, SqlCheck, UnchangedCheck, simple_checks
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import Real
from simrl.scenario.schema import Scenario, TaskSpec
from simrl.scenario.tasks import draw_task

R_co = TypeVar("R_co", bound=Real, covariant=True)


@dataclass(frozen=True)
class RealSystem(ABC, Generic[R_co]):
    """A scenario's real system. Nothing here starts or calls it."""

    scenario: Scenario
    real: R_co

    @abstractmethod
    def backend(self, meter: Meter) -> Backend:
        """For one environment. A `Managed` around it gives it `reset`, `snapshot`, `error_pattern` and masking."""

    @abstractmethod
    def describe(self) -> str:
        """In words that are safe to print and to store."""

    @property
    def is_shared(self) -> bool:
        """There is one copy with one state, which only its calls can reach."""
        return False

    @property
    def is_restored(self) -> bool:
        """simrl puts its state back for each episode, so calls that nobody asked for leave nothing behind."""
        return bool(self.real.reset) or self.real.uses("workdir") or self.real.uses("database")

    @property
    def has_simulated_tasks(self) -> bool:
        """It runs the same tasks as the simulators, so their scores can be compared."""
        return True

    @property
    def capacity(self) -> int | None:
        """How many episodes may run at once."""
        return 1 if self.is_shared else self.real.concurrency

    def check(self, perturbations: Sequence[Perturbation] = ()) -> None:
        """Raises `InputError` if it could not be started, or its episodes could not be graded."""
        blind = list(self.blind_checks())
        if problems := [
            *self.launch_problems(),
            *(blind if self.is_shared else ()),
            *obstacles(self.scenario, perturbations, real=True),
        ]:
            raise InputError(*problems)
        for problem in blind:  # A copy of one's own may still be tried out, though not trained on.
            warn(problem)

    def check_training(self) -> None:
        """Raises `InputError` if an episode would inherit what the ones before it did, or be graded on stale state."""
        if self.is_shared and not (self.is_restored or self.real.train_without_reset):
            key = next(key for key in self.real.named_by if getattr(self.real, key))
            raise InputError.at(
                self.real.place(key),
                f"episodes on this {key} would share its state; name the call that restores it, as real.reset, "
                "or accept that with `train_without_reset: true`",
            )
        if problems := list(self.blind_checks()):
            raise InputError(*problems)

    def launch_problems(self) -> Iterator[Problem]:
        return missing_secrets(self.real)

    def unsolvable(self, tasks: Iterable[TaskSpec]) -> Iterator[Problem]:
        """The tasks that would fail here whatever the policy did."""
        return iter(())

    def blind_checks(self) -> Iterator[Problem]:
        """Checks that would read the initial state whatever the system did, and so grade every episode alike."""
        if self.real.snapshot:
            return
        for spec in self.scenario.tasks:
            task = draw_task(self.scenario, spec, seed=0)
            with State(task.initial_state) as state:
                has_tables = bool(state.tables())
            for check in simple_checks(task.checks):
                if not isinstance(check, SqlCheck | UnchangedCheck | FileCheck):
                    continue
                # With no tables, SQL can only be reading the files, through a view.
                on_files = isinstance(check, FileCheck) or (not has_tables and self.real.uses("workdir"))
                part = "workdir" if on_files else "database"
                if not self.real.uses(part):
                    remedies = [*self.ways_to_show(part), "name a call that reads it, as real.snapshot"]
                    cause = f"task {spec.id!r} checks state that cannot be read from the real server"
                    yield Problem(f"{cause}; {', or '.join(remedies)}", check.place() or spec.place())
                    break

    def ways_to_show(self, part: str) -> list[str]:
        """How its author can let simrl read the `workdir` or the `database`, besides a snapshot."""
        return []
