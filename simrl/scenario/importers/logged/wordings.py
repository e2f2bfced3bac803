"""What an error's words say: its cause, how long to wait, and which parts change from call to call."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import Literal

from simrl.scenario.importers.logged.calls import Seen

Cause = Literal["rate_limited", "timeout", "server_error", "unauthorized", "forbidden", "conflict", "gone", "mistake"]

MOST_WORDINGS = 20
MOST_CHARS = 1_000

_STATUS = re.compile(
    r"(?:^\W{0,3}|(?:http(?:/[\d.]+)?|status|code|error|returned|with)\W{1,5})([45]\d\d)(?![\w.]\w)"
    r"|\b([45]\d\d)(?= (?:client|server) error|\)| (?-i:[A-Z][a-z]))",
    re.IGNORECASE,
)
_BY_STATUS: dict[int, Cause] = {
    401: "unauthorized",
    403: "forbidden",
    408: "timeout",
    409: "conflict",
    410: "gone",
    412: "conflict",
    423: "forbidden",
    429: "rate_limited",
    501: "gone",
    504: "timeout",
    522: "timeout",
    524: "timeout",
}
_RATE_LIMIT = re.compile(r"rate.?(limit|exceeded)|too.?many.?requests|throttl|quota|slow.?down|resource.?exhausted")
_DONE_TWICE = re.compile(r"already|duplicate|unique.constraint")
_BY_WORDS: dict[Cause, str] = {
    "unauthorized": r"unauthenticated|unauthori[sz]ed|(token|session|credential).{0,40}(expired|no longer)"
    r"|(expired|invalid).?(token|session)|bad credentials",
    "mistake": r"(?<!method )not.?found|no such|does ?n[o']t exist|invalid|unknown|missing|required"
    r"|must be|bad request|enoent",
    "timeout": r"time[d ]*-?out|deadline|conn(ection)?.?reset|hang.?up|connection.{0,12}(closed|aborted|lost)",
    "server_error": r"unavailable|overload|maintenance|internal.?(server|error|failure)|bad.gateway|conn(ection)?.?ref"
    r"|deadlock|database is locked|temporar|busy|restarting|upstream|eagain|could not (reach|connect)|our side",
    "conflict": r"conflict|precondition|optimistic.?lock|(modified|changed) by|has been modified|out of date",
    "gone": r"method not found|deprecated|no longer (available|supported)|not.?implemented|unimplemented"
    r"|retired|permanently|(endpoint|integration|api|feature).{0,20}(removed|shut down)",
    "forbidden": r"forbidden|(permission|access).?denied|not (allowed|permitted)|restricted|insufficient.(access|perm)",
}
_WAIT = re.compile(
    r"""(?<![a-z])(?P<lead>(?:retry|again|reset|wait|back|available|another|eta|for)[a-z_ -]{0,20}["':= ]{0,4})
    (?P<number>\d{1,6}(?:\.\d+)?)(?!\d)(?:[ ]?(?P<unit>ms|milliseconds?|s|secs?|seconds?|mins?|minutes?|hours?)\b)?""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_A_WAIT = re.compile(r"(after|delay|seconds|_s|_?ms)\W*$", re.IGNORECASE)
_UNITS = {"ms": 0.001, "mil": 0.001, "min": 60, "hou": 3600}
_VARYING = re.compile(r"\{args\.[\w.-]+\}|[\w.:+-]*\d[\w.:+-]*")
_OUR_PLACEHOLDER = re.compile(r"\{(?=args\.[\w.-]+\}|retry_after\})")


@lru_cache(maxsize=4096)
def cause_of(text: str) -> Cause | None:
    """By its HTTP status, or else its words. `mistake` is the caller's: a wrong id, a bad value, a write done twice."""
    words, status = text[:MOST_CHARS].lower(), _status(text)
    if _RATE_LIMIT.search(words):
        return "rate_limited"
    if status in (None, 409) and _DONE_TWICE.search(words):
        return "mistake"
    if status:
        return _BY_STATUS.get(status, "server_error" if status >= 500 else "mistake")
    return next((cause for cause, pattern in _BY_WORDS.items() if re.search(pattern, words)), None)


def announced_wait(text: str) -> float | None:
    if not (found := _wait(text)):
        return None
    unit = found["unit"] or ("ms" if re.search(r"ms\W*$", found["lead"], re.IGNORECASE) else "s")
    return float(found["number"]) * _UNITS.get(unit[:3].lower(), 1) or None


def wording_key(seen: Seen) -> str:
    """The same for errors that differ only in numbers, ids and the call's own arguments."""
    return f"{_status(seen.text)} {_VARYING.sub('#', _template(seen, None, timed=False))}"


def messages(errors: Iterable[Seen], echoes: Container[str] | None, *, timed: bool = False) -> list[str]:
    """One of each wording, the commonest first. With `timed`, the wait that it names counts down.

    Only the arguments in `echoes` become placeholders, or with None, all.
    """
    wordings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    templates: defaultdict[str, dict[str, Seen]] = defaultdict(dict)
    errors = list(errors)
    for seen in errors:
        templates[seen.text][_template(seen, echoes, timed=timed)] = seen
    for seen in errors:
        # An argument may be a word that the message has anyway. Then the same text comes with other arguments too.
        template, example = min(templates[seen.text].items(), key=lambda pair: pair[0].count("{args."))
        wordings[wording_key(example)][template] += 1
    ranked = sorted(wordings.values(), key=lambda counts: -counts.total())
    return [counts.most_common(1)[0][0] for counts in ranked]


def _status(text: str) -> int | None:
    found = _STATUS.search(text[:MOST_CHARS])
    return int(found[1] or found[2]) if found else None


def _wait(text: str) -> re.Match[str] | None:
    found = _WAIT.finditer(text[:MOST_CHARS])
    return next((each for each in found if each["unit"] or _NAMES_A_WAIT.search(each["lead"])), None)


def _template(seen: Seen, echoes: Container[str] | None, *, timed: bool) -> str:
    # A logged text that looks like a placeholder must not become one.
    text = _OUR_PLACEHOLDER.sub("{ ", seen.text[:MOST_CHARS])
    pieces, middle = [text], ""
    if found := _wait(text):
        in_seconds = announced_wait(text) == float(found["number"])
        start, end = found.start("number"), found.end("number") if in_seconds else found.end()
        pieces, middle = [text[:start], text[end:]], text[start:end]
        if timed and (in_seconds or found["unit"]):
            middle = "{retry_after}" if in_seconds else "{retry_after} seconds"
    names = {
        str(value): name
        for name, value in seen.arguments.items()
        if type(value) in (str, int, float) and str(value).strip() and re.fullmatch(r"[\w.-]+", name)
    }
    names = {value: name for value, name in names.items() if echoes is None or name in echoes}
    names.pop(str(_status(text)), None)
    if echoed := sorted((value for value in names if value in text), key=len, reverse=True):
        echo = re.compile(rf"(?<![\w.:-])({'|'.join(map(re.escape, echoed))})(?![\w-]|[.:]\w)")
        pieces = [echo.sub(lambda found: f"{{args.{names[found[1]]}}}", piece) for piece in pieces]
    return middle.join(pieces)
