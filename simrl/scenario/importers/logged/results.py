"""The replies in logs that are no errors and still not whole: pages, cut lists, failed items, and broken bodies."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from simrl.core.calls import to_json
from simrl.core.content import FAILURE_KEY, scalars
from simrl.effects.base import share_of
from simrl.scenario.importers.logged.calls import Episode, Seen
from simrl.scenario.importers.logged.findings import Findings
from simrl.scenario.importers.logged.schedules import Shows, by_rate, likeliest, tally
from simrl.scenario.importers.logged.wordings import MOST_WORDINGS, cause_of, messages

_CURSOR = re.compile(r"next.?(cursor|page|page.?token|token|link|offset|url)?|(end.?)?cursor|continuation.?token", re.I)
_HAS_MORE = re.compile(r"has.?(more|next(.?page)?)", re.I)
_POSITION = re.compile(r"page|offset|skip|start|.*cursor|.*after|(page|next|continuation).?token", re.I)
_PAGE_SIZE = re.compile(r"limit|count|first|top|per.?page|(page.?)?size|max.?(results|items)", re.I)
_CUT_KEY = re.compile(r"(is_?)?(incomplete(_?results)?|truncated|partial(_?results)?)", re.I)
_CUT_TEXT = re.compile(r"(\[|\(|<|\.\.\.|…)[^\n]{0,40}\b(truncated|incomplete|omitted)\b[^\n]{0,80}$", re.I)
_FRACTIONS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.25, 0.75, 0.2, 0.8, 0.1, 0.9, 1.0)


def find_bad_results(episodes: Sequence[Episode], findings: Findings) -> None:
    """From the outside in: a broken body hides all else, and a page may also be cut."""
    replies = [seen for episode in episodes for seen in episode if seen.is_valid and not seen.failed]

    def add(name: str, effect: dict[str, Any], hits: Iterable[Seen], misses: Iterable[Seen], *notes: str) -> None:
        known = dict.fromkeys(misses, False) | dict.fromkeys(hits, True)
        for seen in filter(known.get, known):
            seen.is_altered = True
        _add(name, effect, known.get, Counter(seen.tool for seen in known if known[seen]), episodes, findings, notes)

    replies = _broken(replies, add)
    _pages(replies, episodes, add, findings)
    _cut(replies, add)
    _failed_items(replies, add, findings)


_Add = Callable[..., None]


def _add(
    name: str,
    effect: dict[str, Any],
    shows: Shows,
    hits: Counter[str],
    episodes: Sequence[Episode],
    findings: Findings,
    notes: Sequence[str],
) -> None:
    if hits:
        schedule = likeliest(episodes, hits, shows)
        counted = tally(schedule, episodes, hits, shows)
        for part in [list(hits)] if schedule.per_episode or schedule.on_calls else by_rate(counted, hits):
            if counted.of(part).hits.total() or schedule.on_calls:
                total = sum(hits[tool] for tool in part)
                findings.add_measured(name, effect, part, schedule, counted.of(part), total, notes)


def _broken(replies: list[Seen], add: _Add) -> list[Seen]:
    """Returns the others. For a tool that fetches pages or reads files, neither of these is a fault."""
    all_of = Counter(seen.tool for seen in replies)
    pages_of = Counter(seen.tool for seen in replies if seen.is_web_page)
    json_of = Counter(seen.tool for seen in replies if isinstance(seen.body, list | dict))
    in_json = {tool for tool in json_of if json_of[tool] > (all_of[tool] - pages_of[tool]) / 2}
    pages = {
        seen: None
        for seen in replies
        if seen.is_web_page and (seen.tool in in_json or (cause_of(seen.text) == "server_error" and seen.again))
    }
    bodies = messages(pages, ())[:MOST_WORDINGS]
    add("html_page", {"kind": "malformed", "body": bodies}, pages, replies)
    replies = [seen for seen in replies if seen not in pages]
    opened = [seen for seen in replies if seen.tool in in_json and seen.text.lstrip().startswith(("[", "{"))]
    cut = {seen: None for seen in opened if isinstance(seen.body, str) and not _CUT_TEXT.search(seen.text[-200:])}
    add("broken_json", {"kind": "malformed"}, cut, opened)
    return [seen for seen in replies if seen not in cut]


def _longest_list(body: Any) -> tuple[str | None, list[Any]] | None:
    """With its key."""
    fields = body.items() if isinstance(body, dict) else [(None, body)]
    lists = [(key, value) for key, value in fields if isinstance(value, list) and key != "failed"]
    return max(lists, key=lambda pair: len(pair[1]), default=None)


def _more(body: Any) -> tuple[str | None, Any] | None:
    """What a page says of the next one, and under which key if that is a cursor at the top. None for no page."""
    if not (isinstance(body, dict) and _longest_list(body)):
        return None
    inner = [(key, value) for part in body.values() if isinstance(part, dict) for key, value in part.items()]
    said = [(key, value) for key, value in (*body.items(), *inner) if _HAS_MORE.fullmatch(key)]
    for key, value in body.items():
        if _CURSOR.fullmatch(key) and isinstance(value, str | None):
            return key, value if all(more for _, more in said) else None
    said += [(key, value) for key, value in (*body.items(), *inner) if _CURSOR.fullmatch(key)]
    return (None, said[0][1]) if said else None


def _is_cut(seen: Seen) -> bool:
    if isinstance(seen.body, dict):
        return any(value is True and _CUT_KEY.fullmatch(key) for key, value in seen.body.items())
    return isinstance(seen.body, str) and bool(_CUT_TEXT.search(seen.text.rstrip()[-200:]))


def _pages(replies: list[Seen], episodes: Sequence[Episode], add: _Add, findings: Findings) -> None:
    pages = {seen: more for seen in replies if (more := _more(seen.body))}
    taken_by: dict[Seen, str] = {}
    for episode in episodes:
        cursors = {(seen.tool, pages[seen][1]) for seen in episode if seen in pages and isinstance(pages[seen][1], str)}
        texts = (
            (seen, name, value) for seen in episode for name, value in seen.arguments.items() if type(value) is str
        )
        taken_by |= {seen: name for seen, name, value in texts if value and (seen.tool, value) in cursors}
    kinds: defaultdict[str, tuple[dict[str, Any], set[str]]] = defaultdict(lambda: ({}, set()))
    for tool in dict.fromkeys(seen.tool for seen, (_, more) in pages.items() if more):
        full = [seen for seen, (_, more) in pages.items() if more and seen.tool == tool]
        sizes = Counter(len(found[1]) for seen in full if (found := _longest_list(seen.body)) and _is_unasked(seen))
        if not (size := max(sizes, key=lambda size: (sizes[size], size), default=0)):
            findings.leave_out(full, "which are pages of the size that the agent asked for")
            continue
        names = Counter(name for seen, name in taken_by.items() if seen.tool == tool).most_common(1)
        items, _ = _longest_list(max(full, key=lambda seen: len(seen.text)).body) or (None, None)
        keys = {"items": items, "next_cursor": pages[full[0]][0], "cursor_argument": names and names[0][0]}
        defaults = {"items": "items", "next_cursor": "next_cursor", "cursor_argument": "cursor"}
        effect: dict[str, Any] = {"kind": "paginate", "page_size": size}
        effect |= {key: name for key, name in keys.items() if name and name != defaults[key]}
        kind = kinds[to_json([effect, bool(keys["next_cursor"])])]
        kind[0].update(effect)
        kind[1].add(tool)
    for effect, tools in kinds.values():
        firsts = [seen for seen in replies if seen.tool in tools and seen not in taken_by and not _goes_on(seen)]
        hits = [seen for seen in firsts if seen in pages]
        # A short list under the pages' own key may be a last page that says nothing of more.
        lists = ((seen, found) for seen in firsts if not _is_cut(seen) and (found := _longest_list(seen.body)))
        misses = [seen for seen, (key, items) in lists if key is None or len(items) > effect["page_size"]]
        note = "The logs page in another way. The scenario's pages give a `next_cursor`, and take it as `cursor`."
        add("pages", effect, hits, misses, *([note] if hits and not pages[hits[0]][0] else []))


def _is_unasked(page: Seen) -> bool:
    """Its size is the system's own choice."""
    _, items = _longest_list(page.body) or (None, [])
    asked = (value for name, value in page.arguments.items() if _PAGE_SIZE.fullmatch(name))
    return not _is_cut(page) and len(items) not in asked


def _goes_on(seen: Seen) -> bool:
    return any(value not in (None, "", 0, 1) for name, value in seen.arguments.items() if _POSITION.fullmatch(name))


def _cut(replies: list[Seen], add: _Add) -> None:
    def size(seen: Seen) -> int:
        return len(found[1]) if (found := _longest_list(seen.body)) else len(seen.text)

    hits, whole = [seen for seen in replies if _is_cut(seen)], {seen for seen in replies if not _is_cut(seen)}
    repeats = ((seen, next((later for later in seen.repeats() if later in whole), None)) for seen in hits)
    losses = [(size(later) - size(seen), size(later)) for seen, later in repeats if later and size(later) > size(seen)]
    notes = [] if losses else ["No such call was repeated, so the logs do not show how much is missing."]
    add("incomplete", {"kind": "incomplete", "fraction": _fraction(losses)}, hits, filter(size, replies), *notes)


def _failed_items(replies: list[Seen], add: _Add, findings: Findings) -> None:
    batches: defaultdict[str, list[Seen]] = defaultdict(list)
    losses: defaultdict[str, dict[Seen, tuple[int, int]]] = defaultdict(dict)
    mistaken = []
    for seen in replies:
        failures = _failures(seen.body)
        named = set(scalars([failure for _, failure in failures]))
        for name, items in seen.arguments.items():
            if isinstance(items, list) and items:
                batches[name].append(seen)
                distinct = list({to_json(item): item for item in items}.values())
                if not (lost := sum(not named.isdisjoint(scalars(item)) for item in distinct)):
                    continue
                if all(cause_of(to_json({key: _words(failure)})) == "mistake" for key, failure in failures):
                    mistaken.append(seen)
                else:
                    losses[name][seen] = min(lost, len(failures)), len(distinct)
    findings.leave_out(mistaken, "in which items failed by the agent's own mistake")
    for name, lost_of in losses.items():
        effect = {"kind": "partial_failure", "argument": name, "fraction": _fraction(list(lost_of.values()))}
        add("partial_failure", effect, lost_of, batches[name])


def _failures(body: Any) -> list[tuple[str, Any]]:
    """Those that a batch's reply lists apart, each with the list's key, or else those marked among its results."""
    fields = list(body.items()) if isinstance(body, dict) else [("", body)]
    apart = [(key, value) for key, value in fields if FAILURE_KEY.search(key) and isinstance(value, list | dict)]
    if apart:
        return [
            (key, each)
            for key, value in apart
            for each in (value if isinstance(value, list) else map(list, value.items()))
        ]
    results = (item for _, value in fields if isinstance(value, list) for item in value if isinstance(item, dict))
    return [
        ("", item)
        for item in results
        if item.get("error")
        or item.get("ok") is False
        or item.get("success") is False
        or item.get("status") in ("error", "failed")
    ]


def _words(failure: Any) -> Any:
    """A bare item says nothing of why it failed, even if it is the number 404."""
    return failure if isinstance(failure, list | dict) else None


def _fraction(losses: Sequence[tuple[int, int]]) -> float:
    """The one that gives so many lost of so many, most nearly."""
    return min(_FRACTIONS, key=lambda share: sum(abs(share_of(total, share) - lost) for lost, total in losses[:1000]))
