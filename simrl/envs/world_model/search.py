"""Whether search results and pages keep to a fictional world. Wording is free."""

from typing import Any

from simrl.core.calls import Call
from simrl.envs.world_model.attempt import Attempt
from simrl.worlds import guards
from simrl.worlds.briefing import facts_for
from simrl.worlds.web import in_world, url_of


def world_facts(snapshot: bytes, call: Call) -> dict[str, Any]:
    return in_world(snapshot, lambda state: facts_for(state, call)) or {}


def withheld_value(attempt: Attempt) -> str | None:
    """It holds under a natural-language perturbation too, since one leak gives an answer away."""
    return next((leak for effect in attempt.draft.effects if effect and (leak := effect.leak(attempt))), None)


def true_to_world(attempt: Attempt) -> str | None:
    call, text = attempt.draft.call, attempt.text
    # Any other fault may age, cut or replace the reply.
    if attempt.is_error or not all(effect and effect.keeps_facts for effect in attempt.draft.effects):
        return None
    departures = None
    if call.name == "web_search":
        departures = in_world(attempt.task.initial_state, lambda state: guards.inventions(state, call, text))
    elif call.name == "web_extractor" and (url := url_of(call)):
        departures = in_world(attempt.task.initial_state, lambda state: guards.contradictions(state, url, text))
    return f"it contradicts the world: {'; '.join(departures[:3])}" if departures else None
