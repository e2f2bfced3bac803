"""Whether a reply shows the fault that was drawn. An effect can be checked; a sentence cannot."""

import re
from collections.abc import Iterator
from typing import Any

from simrl.core.calls import to_json
from simrl.envs.protocol import Fault
from simrl.envs.world_model.attempt import Attempt, mentions, same_content, scalars
from simrl.envs.world_model.search import gives_the_page, is_outdated, leaked
from simrl.envs.world_model.status import may_be_error
from simrl.scenario.effects import (
    DeadLink,
    Incomplete,
    OutdatedPage,
    Paginate,
    PartialFailure,
    Refusal,
    Stale,
    Withhold,
)
from simrl.scenario.variables import fill_text

FAILURE_KEY = re.compile(
    r"fail|error|reject|skip|missing|not_?found|unprocessed|invalid|unknown|already", re.IGNORECASE
)
_MARKED_INCOMPLETE = re.compile(
    r"incomplete|truncat|partial|omitted|missing|cut off|\bmore\b|has_?more|\.\.\.|…", re.IGNORECASE
)


def verdicts(attempt: Attempt) -> Iterator[tuple[Fault, bool]]:
    """Each fault that can be checked on this reply, and whether it is shown."""
    # With no twin, code cannot know that a call was wrong, and an error has no pages or failed items to show.
    own_error = attempt.draft.reply is None and attempt.is_error and not attempt.refused
    for fault in () if attempt.reworded or own_error else attempt.draft.faults:
        if (shown := _is_shown(fault, attempt)) is not None:
            yield fault, shown


def _is_shown(fault: Fault, attempt: Attempt) -> bool | None:
    match effect := fault.perturbation.effect:
        case DeadLink() if gives_the_page(attempt):
            return False
        case Refusal():
            return _is_refusal(attempt, fill_text(effect.message, attempt.task.vars))
        case Paginate():
            return _is_page(attempt, effect, fault.facts)
        case PartialFailure():
            return _names_failures(attempt, fault.facts["failed"])
        case Incomplete():
            return _is_cut(attempt)
        case Stale():
            return _repeats(attempt)
        case Withhold():
            return not leaked(attempt)
        case OutdatedPage():
            return is_outdated(attempt)
    return None


def _is_refusal(attempt: Attempt, message: str) -> bool:
    truth = attempt.draft.truth
    if isinstance(attempt.body, list) or (truth and not truth.is_error and same_content(attempt.text, truth.text)):
        return False
    return may_be_error(attempt.text) or message.casefold() in attempt.text.casefold()


def _is_page(attempt: Attempt, effect: Paginate, facts: dict[str, Any]) -> bool:
    body = attempt.body
    if _longest_list(body) > effect.page_size:
        return False
    offered = body.get(effect.next_cursor) if isinstance(body, dict) else None
    if "cursor_if_more" in facts:
        return not offered or bool(offered == facts["cursor_if_more"])
    if cursor := facts["next_cursor"]:
        return bool(offered == cursor) if offered else mentions(attempt.text, str(cursor))
    return not offered


def _names_failures(attempt: Attempt, failed: list[Any]) -> bool:
    text = attempt.text
    if isinstance(attempt.body, dict):
        listed = [
            value for key, value in attempt.body.items() if FAILURE_KEY.search(key) and isinstance(value, list | dict)
        ]
        text = to_json(listed) if listed else text
        if listed and not any(listed):
            return False
    # An item that is an object is named by any of its values.
    named = all(
        any(mentions(text, to_json(v)[1:-1]) or mentions(text, v) for v in scalars(item))
        for item in failed
        if list(scalars(item))
    )
    return named and may_be_error(attempt.text)


def _is_cut(attempt: Attempt) -> bool:
    truth = attempt.draft.truth
    if truth and same_content(attempt.text, truth.text):
        return False
    body = attempt.body
    text = to_json({key: value for key, value in body.items() if value}) if isinstance(body, dict) else attempt.text
    return _MARKED_INCOMPLETE.search(text) is not None


def _repeats(attempt: Attempt) -> bool | None:
    same = [
        (draft, shown)
        for draft, shown in attempt.earlier
        if draft.call == attempt.draft.call and not any(fault.perturbation.refuses for fault in draft.faults)
    ]
    # Another fault, then or now, changes the reply as well.
    if (
        not same
        or len(attempt.draft.faults) > 1
        or any(not isinstance(f.perturbation.effect, Stale) for f in same[-1][0].faults)
    ):
        return None
    return same_content(attempt.text, same[-1][1].text)


def _longest_list(body: Any) -> int:
    holders = (
        [value for key, value in body.items() if not FAILURE_KEY.search(key)] if isinstance(body, dict) else [body]
    )
    return max((len(value) for value in holders if isinstance(value, list)), default=0)
