"""Errors that neither the log nor their own form marks as such. OpenAI's format has no field for it."""

import re
from collections import Counter
from collections.abc import Sequence

from simrl.core.status import may_be_error, reads_as_error
from simrl.scenario.importers.logged.calls import Seen, grouped
from simrl.scenario.importers.logged.findings import Findings
from simrl.scenario.importers.logged.wordings import announced_wait, cause_of, wording_key

_MOST_CHARS = 300
_OPENS_WITH_A_STATUS = re.compile(r"\W{0,3}[45]\d\d[:. ]+[A-Za-z]")


def mark_errors(calls: Sequence[Seen], findings: Findings) -> None:
    """Words alone do not do, since a file or a ticket may speak of trouble too."""
    others = [seen for seen in calls if not (seen.failed or seen.is_web_page)]
    shares = Counter(seen.tool for seen in others if isinstance(seen.body, list | dict))
    gives_json = {
        tool for tool, same in grouped(others, lambda seen: seen.tool).items() if shares[tool] > len(same) / 2
    }
    doubted = []
    for same in grouped(filter(_is_doubtful, others), wording_key).values():
        first = same[0]
        names_a_fault = cause_of(first.text) not in (None, "mistake") or announced_wait(first.text)
        is_out_of_place = isinstance(first.body, str) and any(seen.tool in gives_json for seen in same)
        is_everywhere = len({seen.tool for seen in same}) > 1
        is_plain = names_a_fault and (is_out_of_place or is_everywhere or _OPENS_WITH_A_STATUS.match(first.text))
        if is_plain or sum(map(_is_tried_again, same)) > len(same) / 2:
            for seen in same:
                seen.failed = True
        elif names_a_fault and isinstance(first.body, str):
            doubted += same
    findings.leave_out(doubted, "which speak of a fault, but are not marked as errors and were not repeated")


def _is_doubtful(seen: Seen) -> bool:
    if len(seen.text) > _MOST_CHARS:
        return False
    if seen.mark is False:
        # A gateway's refusal may pass through a tool that marks only its own.
        return reads_as_error(seen.text) and cause_of(seen.text) in ("rate_limited", "timeout", "server_error")
    if isinstance(seen.body, dict):
        is_data = "id" in seen.body or any(isinstance(value, list) for value in seen.body.values())
    else:
        is_data = seen.text.lstrip().startswith(("[", "{"))
    return not is_data and bool(may_be_error(seen.text) or cause_of(seen.text) or announced_wait(seen.text))


def _is_tried_again(seen: Seen) -> bool:
    """At once, or after one wait or renewal, and in the end with another reply."""
    takes_a_step = cause_of(seen.text) in ("unauthorized", "conflict", "rate_limited", "server_error")
    slack = 2 if takes_a_step or announced_wait(seen.text) else 1
    is_soon = seen.again is not None and seen.again.turn - seen.turn <= slack
    return is_soon and any(later.text != seen.text for later in seen.repeats())
