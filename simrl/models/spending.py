"""What requests to a model cost, and the budget for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from simrl.core.errors import RunFailure
from simrl.models.chat import Completion, ModelSettings

Role = Literal["simulator", "judge", "agent", "user"]


class RoleMeter(Counter[str]):
    """A meter whose counts are named for a role, as in `judge_requests`. A plain Counter is the simulator's."""

    def __init__(self, counts: Any = None, /, *, role: Role = "simulator") -> None:
        super().__init__(counts)
        self.role = role


def charge(meter: Counter[str], **amounts: float) -> None:
    role = meter.role if isinstance(meter, RoleMeter) else "simulator"
    meter.update({f"{role}_{name}": amount for name, amount in amounts.items()})


def charge_tokens(meter: Counter[str], completion: Completion) -> None:
    charge(
        meter,
        prompt_tokens=completion.prompt_tokens,
        cached_tokens=completion.cached_tokens,
        completion_tokens=completion.completion_tokens,
    )


def check_budget(settings: ModelSettings, counts: Mapping[str, float], roles: Sequence[Role] = ("simulator",)) -> None:
    """Stop the work once a model has used up its token budget, in all the roles that it plays."""
    spent = sum(counts.get(f"{role}_{kind}_tokens", 0) for role in roles for kind in ("prompt", "completion"))
    if settings.token_budget is not None and spent >= settings.token_budget:
        raise RunFailure(f"the token budget is spent: {spent:,.0f} of {settings.token_budget:,}; raise it to go on")


def rates(counts: Mapping[str, float]) -> dict[str, float]:
    """The share of prompt tokens that were cache hits and the mean time of a request, where there were any."""
    ratios = {
        "simulator_cache_hit_rate": ("simulator_cached_tokens", "simulator_prompt_tokens"),
        "simulator_latency_s": ("simulator_seconds", "simulator_requests"),
    }
    return {name: counts.get(part, 0) / counts[whole] for name, (part, whole) in ratios.items() if counts.get(whole)}
