"""What requests to a model cost, and the budget for them."""

from collections.abc import Mapping

from simrl.core.errors import RunFailure
from simrl.models.chat import Completion, ModelSettings


def cost(completion: Completion) -> dict[str, float]:
    return {
        "simulator_prompt_tokens": completion.prompt_tokens,
        "simulator_cached_tokens": completion.cached_tokens,
        "simulator_completion_tokens": completion.completion_tokens,
    }


def check_budget(settings: ModelSettings, counts: Mapping[str, float]) -> None:
    """Stop the work once `counts`, summed over all its episodes so far, have used up the token budget."""
    spent = counts.get("simulator_prompt_tokens", 0) + counts.get("simulator_completion_tokens", 0)
    if settings.token_budget is not None and spent >= settings.token_budget:
        raise RunFailure(f"the token budget is spent: {spent:,.0f} of {settings.token_budget:,}; raise it to go on")


def rates(counts: Mapping[str, float]) -> dict[str, float]:
    """The share of prompt tokens that were cache hits and the mean time of a request, where there were any."""
    ratios = {
        "simulator_cache_hit_rate": ("simulator_cached_tokens", "simulator_prompt_tokens"),
        "simulator_latency_s": ("simulator_seconds", "simulator_requests"),
    }
    return {name: counts.get(part, 0) / counts[whole] for name, (part, whole) in ratios.items() if counts.get(whole)}
