"""Groups whose episodes all earned the same. They give no gradient, so a run with no others learns nothing."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from simrl.core.episode import Episode, is_flat

_KINDS = ("solved", "failed", "truncated", "ungraded")
_UNDER = "flat/under/"
_STALLED = 0.9
"""With this share of flat groups, a run is told what to change."""

_CAUSES = {
    "solved": "every episode succeeds",
    "failed": "every episode fails",
    "truncated": "every episode is cut off",
    "ungraded": "the environment fails",
}
_ADVICE = {
    "solved": "Little is left to learn: use harder tasks or, in an arm with faults, ones that fire more often.",
    "failed": (
        "RL only strengthens what a policy sometimes does: `simrl check` says whether the tasks can be done, "
        "and train.guide=true, a higher policy.temperature or reward.partial_credit gives it something to go on."
    ),
    "truncated": "Raise the scenario's limits.calls, policy.context or policy.turn_tokens.",
    "ungraded": "The run's episodes of status env_failure say why.",
}


def flat_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """The share of a step's groups that were flat, by cause, and that all failed under each perturbation."""
    groups = [list(members) for _, members in groupby(episodes, key=lambda episode: episode.group)]
    counts = Counter({f"flat/{kind}": 0 for kind in _KINDS})
    for group in (group for group in groups if is_flat([episode.reward for episode in group])):
        counts[f"flat/{(kind := _kind(group))}"] += 1
        if kind == "failed":
            counts.update(_UNDER + name for name in set.intersection(*(set(e.perturbations) for e in group)))
    return {name: count / len(groups) for name, count in sorted(counts.items())}


def flat_summary(steps: Collection[Mapping[str, float]]) -> dict[str, Any]:
    """Over these steps' metrics. It is empty for a run that stored none."""
    if not (measured := [metrics for metrics in steps if "flat/solved" in metrics]):
        return {}
    shares = {kind: fmean(metrics[f"flat/{kind}"] for metrics in measured) for kind in _KINDS}
    names = sorted({name for metrics in measured for name in metrics if name.startswith(_UNDER)})
    under = {name.removeprefix(_UNDER): fmean(metrics.get(name, 0) for metrics in measured) for name in names}
    return {"share": sum(shares.values()), **shares, "failed_under": under}


def progress_note(flat: Mapping[str, Any]) -> str:
    commonest = max(_KINDS, key=flat.__getitem__)
    return f"{flat['share']:.0%} flat groups" + (f" ({_CAUSES[commonest]})" if flat["share"] >= _STALLED else "")


def closing_note(flat: Mapping[str, Any], *, is_guided: bool = False) -> str:
    """A guide gives a flat group a gradient, and is the advice that a stalled run would get."""
    causes = [f"in {flat[kind]:.0%} {_CAUSES[kind]}{_culprit(flat, kind)}" for kind in _KINDS if flat[kind] >= 0.005]
    note = f"{flat['share']:.1%} of the groups {'were flat' if is_guided else 'gave no gradient'}"
    note += f": {'; '.join(causes)}." if causes else "."
    if flat["share"] - is_guided * flat["failed"] < _STALLED:
        return note
    # Groups that are solved are only the cause where hardly any others remain.
    unsolved = max(_KINDS[2:] if is_guided else _KINDS[1:], key=flat.__getitem__)
    return f"{note} {_ADVICE[unsolved if flat[unsolved] >= 0.05 else 'solved']}"


def _culprit(flat: Mapping[str, Any], kind: str) -> str:
    under = flat["failed_under"]
    if kind != "failed" or 2 * max(under.values(), default=0) < flat["failed"]:
        return ""
    return f", mostly under {max(under, key=under.__getitem__)}"


def _kind(group: Sequence[Episode]) -> str:
    graded = [episode for episode in group if episode.grade]
    if len(graded) < 2:
        return "ungraded"
    if all(episode.grade and episode.grade.success for episode in graded):
        return "solved"
    return "truncated" if all(episode.status == "truncated" for episode in graded) else "failed"
