"""What holds wherever several scenarios are taken together: in a run, an evaluation, or a world model's training."""

from collections.abc import Iterable, Sequence

from simrl.core.draws import seed_for, uniform

_NAMES_SHOWN = 3


def mixture_name(names: Sequence[str]) -> str:
    return "+".join(names if len(names) <= _NAMES_SHOWN else [names[0], f"{len(names) - 1} more"])


def sample_order(names: Iterable[str]) -> list[str]:
    """Shuffled by the names alone, and not by a seed, so that the first few are the same sample everywhere."""
    return sorted(names, key=lambda name: uniform("sample", name))


def dealt(total: int, names: Iterable[str], most: int) -> dict[str, int]:
    """`total` shared out evenly, up to `most` each. The first in `sample_order` get the rest."""
    order = sample_order(names)
    each, rest = divmod(total, max(1, len(order)))
    return {name: min(most, size) for place, name in enumerate(order) if (size := each + (place < rest))}


def task_offset(name: str) -> int:
    """Where one of many begins its tasks. Each gives only a few, which would else all have the same faults."""
    return seed_for("offset", name) % 2**30
