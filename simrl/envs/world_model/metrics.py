"""How far a world model can be trusted in a run: what episodes count, and the metrics that their sums give.

A count is named `simulation/EVENT` for all turns, and `simulation/EVENT/PERTURBATION` for those of one perturbation.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

from simrl.envs.protocol import Meter

Event = Literal[
    "episodes", "dropped", "replies", "rejected", "checked", "obeyed", "compared", "drifted", "rewrites", "changed"
]

_SHARES: dict[str, tuple[Event, Event]] = {
    "dropped": ("dropped", "episodes"),
    "rejected": ("rejected", "replies"),
    "obedience": ("obeyed", "checked"),
    "drift": ("drifted", "compared"),
    "changed": ("changed", "rewrites"),
}
_GUARD = "guard/"


def count(meter: Meter, event: Event, perturbations: Iterable[str | None]) -> None:
    """One more for each of the perturbations. None stands for the total."""
    meter.update(f"simulation/{event}" if name is None else f"simulation/{event}/{name}" for name in perturbations)


def count_objection(meter: Meter, guard: str) -> None:
    meter[_GUARD + guard] += 1


def simulation_metrics(counts: Mapping[str, float]) -> dict[str, float]:
    """Shares between 0 and 1, from the sum of episodes' `counts`. Empty where no world model took part."""
    metrics = {}
    for metric, (part, whole) in _SHARES.items():
        for name, total in counts.items():
            if total and f"{name}/".startswith(prefix := f"simulation/{whole}/"):
                scope = name[len(prefix) - 1 :]
                metrics[f"simulation/{metric}{scope}"] = counts.get(f"simulation/{part}{scope}", 0) / total
    for name, objections in counts.items():
        if name.startswith(_GUARD):
            metrics[name] = objections / counts["simulation/replies"]
    return dict(sorted(metrics.items()))
