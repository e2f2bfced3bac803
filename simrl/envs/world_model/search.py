"""Whether search results and pages keep to a fictional world, and show the search effects. Wording is free."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from simrl.core.calls import Call
from simrl.core.state import State
from simrl.envs.world_model.attempt import Attempt, same_content
from simrl.scenario.effects import Withhold
from simrl.worlds import guards
from simrl.worlds.briefing import facts_for
from simrl.worlds.web import has_web

T = TypeVar("T")

_MARKED_OLD = re.compile(
    r"\bold(er)?\b|out.?(of.)?date|archiv|cache|stale|snapshot|(earlier|previous) (copy|version)", re.IGNORECASE
)
_TOP_CHARS = 400


def world_facts(snapshot: bytes, call: Call) -> dict[str, Any]:
    return _in_world(snapshot, lambda state: facts_for(state, call)) or {}


def withheld_value(attempt: Attempt) -> str | None:
    """It holds under a sentence too: `withhold` is mostly always on, and one leak gives an answer away."""
    withholding = any(isinstance(fault.perturbation.effect, Withhold) for fault in attempt.draft.faults)
    shown = leaked(attempt) if withholding else None
    return f"a snippet shows the withheld value {shown[0]}" if shown else None


def true_to_world(attempt: Attempt) -> str | None:
    call, text, faults = attempt.draft.call, attempt.text, attempt.draft.faults
    # Any other fault may age, cut or replace the reply.
    if attempt.is_error or not all(isinstance(fault.perturbation.effect, Withhold) for fault in faults):
        return None
    departures = None
    if call.name == "web_search":
        departures = _in_world(attempt.task.initial_state, lambda state: guards.inventions(state, call, text))
    elif call.name == "web_extractor" and (url := _url(attempt)):
        departures = _in_world(attempt.task.initial_state, lambda state: guards.contradictions(state, url, text))
    return f"it contradicts the world: {'; '.join(departures[:3])}" if departures else None


def leaked(attempt: Attempt) -> list[str]:
    call, text = attempt.draft.call, attempt.text
    values = _in_world(attempt.task.initial_state, lambda state: guards.withheld_values(state, call, text))
    return guards.snippet_figures(call, text) if values is None else guards.leaks(text, values)


def is_outdated(attempt: Attempt) -> bool:
    """Marked as old and, where the world says what its figures are today, with other ones."""
    truth, url = attempt.draft.truth, _url(attempt)
    if not _MARKED_OLD.search(attempt.text[:_TOP_CHARS]) or (truth and same_content(attempt.text, truth.text)):
        return False
    return not _in_world(
        attempt.task.initial_state, lambda state: guards.states_current_figures(state, url, attempt.text)
    )


def gives_the_page(attempt: Attempt) -> bool:
    """A page's own words may sound like an error's, so a dead link must also not deliver its figures."""
    url = _url(attempt)
    return bool(
        _in_world(attempt.task.initial_state, lambda state: guards.states_current_figures(state, url, attempt.text))
    )


def _url(attempt: Attempt) -> str:
    url = attempt.draft.call.arguments.get("url")
    return url if isinstance(url, str) else ""


def _in_world(snapshot: bytes, ask: Callable[[State], T]) -> T | None:
    with State(snapshot) as state:
        return ask(state) if has_web(state) else None
