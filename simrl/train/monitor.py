"""Watching a run: what it spends, how it progresses, and when it must stop."""

import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from rich.progress import Progress, TaskID

from simrl.core.episode import Episode, describe_failures
from simrl.core.errors import RunFailure
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.learn.guidance import is_exemplary
from simrl.models.chat import ModelSettings
from simrl.models.spending import Role, check_budget, rates
from simrl.runs.flat_groups import flat_metrics, flat_summary, progress_note
from simrl.runs.store import RunStore
from simrl.runs.summary import spending, step_metrics, total_counts
from simrl.runs.tracking import Tracker
from simrl.train.plan import Plan

_MOST_BAD_STEPS = 3
_RECENT_STEPS = 10
_LOG_EVERY_S = 60


class Monitor:
    def __init__(self, plan: Plan, store: RunStore, tracker: Tracker, bars: Progress) -> None:
        self.bars = bars
        self.spent = Counter[str](store.facts().get("spent", {}))
        """By this run so far, in earlier starts too, and on steps that it had to repeat."""
        self.bad_steps = 0
        """How many in a row have just had half of their episodes or more fail."""
        self._config = plan.config
        counted = () if plan.mixture.is_large else plan.mixture.trained.values()  # Each tool is a metric of each step.
        self._tools = list(dict.fromkeys(tool.name for part in counted for tool in part.scenario.tools))
        self._store = store
        self._tracker = tracker
        self._recent: deque[Mapping[str, float]] = deque(maxlen=_RECENT_STEPS)
        self._printed = time.monotonic()

    def begin_training(self, done: int) -> None:
        self._bar = self.bars.add_task("training", total=self._config.train.steps, completed=done)

    def measure(self, episodes: Sequence[Episode], guides: Sequence[Episode]) -> dict[str, float]:
        """A step's metrics. A step of the warm-up has only guides. Raises `RunFailure` after too many bad steps."""
        counts = self.spend(played := [*episodes, *guides])
        self.bad_steps = self.bad_steps + 1 if mostly_failed(played) else 0
        if self.bad_steps == _MOST_BAD_STEPS:
            cause = describe_failures(played)
            raise RunFailure(f"stopped after {self.bad_steps} bad steps in a row; in the last, {cause}")
        metrics = step_metrics(episodes, self._tools) | flat_metrics(episodes) if episodes else {}
        if self._config.train.is_guided:
            metrics["guide/episodes"] = len(guides)
            metrics["guide/failed"] = sum(not is_exemplary(guide) for guide in guides)
        spent = {f"spent/{name}": value for name, value in (spending(counts) | rates(counts)).items()}
        return metrics | simulation_metrics(counts) | spent

    def report(self, step: int, metrics: Mapping[str, float], episodes: Sequence[Episode]) -> None:
        self._tracker.log_step(step, metrics, episodes)
        description = "warming up on the careful agent"
        if "train/success" in metrics:
            self._recent.append(metrics)
            success = fmean(recent["train/success"] for recent in self._recent)
            description = f"training, success {success:.2f}, {progress_note(flat_summary(self._recent))}"
            if self._config.train.guide:
                description += f", {fmean(recent['guide/episodes'] for recent in self._recent):.1f} guides a step"
        self.advance(self._bar, 1, description)

    def advance(self, bar: TaskID, done: int, description: str | None = None) -> None:
        self.bars.update(bar, advance=done, description=description)
        if not self.bars.console.is_terminal and time.monotonic() - self._printed > _LOG_EVERY_S:
            self._printed = time.monotonic()  # A log file shows no bar until the run ends.
            self.bars.console.print(self.bars.make_tasks_table(self.bars.tasks[-1:]))

    def spend(self, episodes: Sequence[Episode]) -> Counter[str]:
        if counts := total_counts(episodes):
            self.spent.update(counts)
            self._store.put_facts(spent=self.spent)
        return counts

    def check_budgets(self) -> None:
        """Each actor knows only what it has spent itself, since it started."""
        config = self._config
        roles: dict[Role, ModelSettings] = {"judge": config.judge, "user": config.user_model}
        for role, model in roles.items():
            if model.configured:
                check_budget(model, self.spent, [role])
        # The world model takes the other roles, out of its one budget.
        check_budget(config.world_model, self.spent, ["simulator", *(r for r, m in roles.items() if not m.configured)])


def mostly_failed(episodes: Sequence[Episode]) -> bool:
    return 2 * sum(episode.grade is None for episode in episodes) >= len(episodes)
