"""Numbers and names as a sentence has them."""

from collections.abc import Sequence

from simrl.runs.intervals import Estimate

_MOST_NAMES = 5


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def points(change: Estimate) -> str:
    mean, low, high = (f"{100 * share:+z.1f}" for share in (change.mean, change.low, change.high))
    return f"{mean} points, with a 95% interval of {low} to {high}"


def contest(first: str, second: str, change: Estimate, where: str) -> tuple[str, str]:
    """Who beat whom and by how much, and then the interval. `change` is the first minus the second."""
    if change.low <= 0 <= change.high:
        return f"No detectable difference between {first} and {second} {where}", f"the difference is {points(change)}"
    winner, loser = (first, second) if change.mean > 0 else (second, first)
    low, high = sorted(100 * abs(end) for end in (change.low, change.high))
    claim = f"{winner} beat {loser} by {100 * abs(change.mean):.1f} points {where}"
    return claim, f"the 95% interval is {low:.1f} to {high:.1f} points"
