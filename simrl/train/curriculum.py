"""The curriculum: it aims a share of each step's groups at the scenarios and faults whose rewards are still mixed.

It is a function of the run's seed and its stored episodes. So a resumed run reads those, and draws the same groups.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import pvariance
from typing import Any, NamedTuple

from simrl.core.draws import seed_for, stream
from simrl.core.episode import Episode
from simrl.learn.protocol import GroupRequest
from simrl.train.aiming import aimed_task
from simrl.train.plan import Plan

_DECAY = 0.8
"""What a group still counts for, once there is a later one of the same target."""
_POOLED_DECAY = 0.9
_MOST_VARIANCE = 0.25
"""Of rewards between 0 and 1. A fault that was never met is taken to have it, so that each is tried."""
_PREFIX = "curriculum/"


class Target(NamedTuple):
    scenario: str
    fault: str | None
    """None is the scenario's own tasks, at the fixed rates."""


class _Outcome(NamedTuple):
    scenario: str
    fired: list[str]
    variance: float


@dataclass
class _DecayingMean:
    total: float = 0
    count: float = 0

    def add(self, value: float, decay: float) -> None:
        self.total, self.count = decay * self.total + value, decay * self.count + 1

    def given(self, prior: float) -> float:
        """The prior counts as one group that never ages, so no target is given up for good."""
        return (self.total + prior) / (self.count + 1)


class Variances:
    """For each target, the variance of rewards that it is expected to cause in a group.

    A target starts from what its fault did in all scenarios. Of thousands, most are drawn too seldom to tell alone.
    """

    def __init__(self) -> None:
        self._own: dict[Target, _DecayingMean] = {}
        self._pooled = defaultdict[str | None, _DecayingMean](_DecayingMean)

    def pooled(self, fault: str | None) -> float:
        return self._pooled[fault].given(_MOST_VARIANCE)

    def of(self, target: Target) -> float:
        own, pooled = self._own.get(target), self.pooled(target.fault)
        return own.given(pooled) if own else pooled

    def add(self, causes: Sequence[Target], variance: float) -> None:
        """The likeliest cause takes it in full. Else a harmless fault that fires everywhere would seem hard."""
        expected = list(map(self.of, causes))
        for target, own in zip(causes, expected, strict=True):
            share = variance * own / max(expected)
            self._own.setdefault(target, _DecayingMean()).add(share, _DECAY)
            self._pooled[target.fault].add(share, _POOLED_DECAY)


class Curriculum:
    """With `train.curriculum=0` it gives the plan's own groups."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mixture = plan.mixture_at(plan.config.train.warm_up_steps + 1)
        self._variances = Variances()
        self._targets = [
            Target(name, fault)
            for name in (self._mixture.shares if plan.config.train.curriculum else ())
            for fault in (None, *plan.training_faults(name))
        ]
        self._aims: list[dict[int, Target]] = []
        """For each step so far, by the index of the group."""
        self._logged: dict[int, dict[str, float]] = {}
        """By step, its metrics as they were when it was aimed."""
        self._unlearned: dict[int, dict[str | None, _Outcome]] = {}
        """By step and group id, what no choice has been allowed to see yet."""

    def groups(self, step: int) -> list[GroupRequest]:
        plan, groups = self._plan, self._plan.groups(step)
        for index, (scenario, fault) in self._aims_at(step).items() if self._targets else ():
            key = seed_for("curriculum", plan.config.seed, step, index)
            task = aimed_task(self._mixture.drawable(scenario), fault, key, partial(plan.varied, step=step))
            groups[index] = plan.request(step, index, task)
        return groups

    def observe(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        """Take in a step that is stored, or about to be. It returns the step's metrics."""
        if not self._targets:
            return {}
        graded = defaultdict[str | None, list[Episode]](list)
        for episode in (episode for episode in episodes if episode.grade):
            graded[episode.group].append(episode)
        self._unlearned[step] = {group: _outcome(own) for group, own in graded.items() if len(own) > 1}
        self._aims_at(step)
        return self._logged.pop(step)

    def _aims_at(self, step: int) -> dict[int, Target]:
        """Each step sees what had surely ended when it was submitted, so that no draw depends on timing."""
        while (following := len(self._aims) + 1) <= step:
            if (ended := following - 1 - self._plan.config.max_staleness) > 0:
                self._learn_from(ended)
            self._aims.append(self._choose(following))
            self._logged[following] = self._metrics(self._aims[-1].values())
        return self._aims[step - 1]

    def _learn_from(self, step: int) -> None:
        aimed = {f"{step}.{index}": target for index, target in self._aims[step - 1].items()}
        for group, (scenario, fired, variance) in self._unlearned.pop(step, {}).items():
            self._variances.add([Target(scenario, fault) for fault in (None, *fired)], variance)
            if (target := aimed.get(group or "")) and target.fault and target.fault not in fired:
                self._variances.add([target], 0)  # Or a fault that cannot be reached would stay untried for ever.

    def _choose(self, step: int) -> dict[int, Target]:
        config, shares = self._plan.config, self._mixture.shares
        if self._plan.mixture_at(step) is not self._mixture:  # A warm-up with scenarios of its own keeps their shares.
            return {}
        rng, size, in_a_row = stream("curriculum", config.seed, step), config.train.groups, config.train.in_a_row
        rows = [range(first, min(first + in_a_row, size)) for first in range(0, size, in_a_row)]
        # At places drawn afresh: a mixture's turns come round in order, and the same scenario would always give way.
        aimed = sorted(rng.sample(range(len(rows)), int(len(rows) * config.train.curriculum + rng.random())))
        weights = [max(shares[target.scenario], 1e-9) * self._variances.of(target) for target in self._targets]
        targets = rng.choices(self._targets, weights, k=len(aimed))
        return {index: target for row, target in zip(aimed, targets, strict=True) for index in rows[row]}

    def _metrics(self, aims: Collection[Target]) -> dict[str, float]:
        metrics: dict[str, float] = {"groups": len(aims)}
        metrics |= Counter(f"faults/{target.fault}" for target in aims if target.fault)
        metrics |= {f"variance/{t.fault}": self._variances.pooled(t.fault) for t in aims if t.fault}
        if not self._mixture.is_large:  # Else each would be a chart of a few points.
            metrics |= Counter(f"scenarios/{target.scenario}" for target in aims)
        return {_PREFIX + name: value for name, value in metrics.items()}


def curriculum_summary(steps: Collection[Mapping[str, float]]) -> dict[str, Any]:
    """How many groups were aimed over these steps' metrics: in all, and at each fault and scenario, most first."""
    totals = Counter[str]()
    for metrics in steps:
        totals.update({name: int(count) for name, count in metrics.items() if name.startswith(_PREFIX)})

    def under(prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): count for name, count in totals.most_common() if name.startswith(prefix)}

    return {"groups": totals[f"{_PREFIX}groups"]} | {
        kind: under(f"{_PREFIX}{kind}/") for kind in ("faults", "scenarios")
    }


def _outcome(group: Sequence[Episode]) -> _Outcome:
    fired = sorted({name for episode in group for name in episode.perturbations})
    return _Outcome(group[0].scenario, fired, min(pvariance([e.reward or 0.0 for e in group]), _MOST_VARIANCE))
