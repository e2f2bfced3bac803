"""Comparing two cells of a table: as WideSearch does, and strictly enough to pay for."""

import re
from collections.abc import Callable
from datetime import date, datetime
from functools import lru_cache

from simrl.scenario.gold import Comparison, Metric, Preprocess

NO_NUMBER = "NULL"
DATE_TOLERANCE_DAYS = 31

CellJudge = Callable[[str, str, str], bool]
"""Given a cell, the gold cell and the column's criterion, whether the cell is right."""

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)%?")
_HOST = re.compile(r"https?://([^\s/?#|\"`{}]+)")


def plain(text: str) -> str:
    return text.lower().strip().replace(" ", "").replace("*", "")


def preprocessed(text: str, steps: tuple[Preprocess, ...]) -> str:
    for step in steps:
        match step:
            case "norm_str":
                text = plain(text)
            case "extract_number":
                text = found[0] if (found := _NUMBER.search(text.replace(",", ""))) else NO_NUMBER
            case "norm_date":
                text = str(_date(text) or text)
    return text


def matches(metric: Metric, cell: str, gold: str, how: Comparison, judge: CellJudge | None) -> bool:
    """By the reference's rules, holes included."""
    cell, gold = preprocessed(cell, how.preprocess), preprocessed(gold, how.preprocess)
    match metric:
        case "exact_match":
            return cell.lower() == gold.lower()
        case "in_match":
            return cell in gold
        case "url_match":
            return set(_HOST.findall(cell)) == set(_HOST.findall(gold))
        case "number_near":
            given, wanted = _number(cell), _number(gold)
            if given is None or wanted is None:
                return cell == gold
            return abs(given - wanted) <= abs(wanted) * float(how.criterion or 0)
        case "date_near":
            day, wanted_day = _date(cell), _date(gold)
            if day is None or wanted_day is None:
                return day == wanted_day
            return abs((day - wanted_day).days) <= DATE_TOLERANCE_DAYS
        case "llm_judge":
            return judge(cell, gold, str(how.criterion or "")) if judge else plain(cell) == plain(gold)


def earns(cell: str, gold: str, how: Comparison, judge: CellJudge | None) -> bool:
    """As `matches`, but a cell earns nothing for being as unreadable as the gold one, or for being a scrap of it."""
    if plain(cell) == plain(gold):
        return True
    given, wanted = preprocessed(cell, how.preprocess), preprocessed(gold, how.preprocess)
    unreadable = (
        ("extract_number" in how.preprocess and NO_NUMBER.lower() == wanted.lower())
        or ("date_near" in how.metric and _date(wanted) is None)
        or ("url_match" in how.metric and not _HOST.search(wanted))
        or ("in_match" in how.metric and not _is_an_item(cell, gold) and given != wanted)
    )
    return not unreadable and all(matches(metric, cell, gold, how, judge) for metric in how.metric)


def _is_an_item(cell: str, gold: str) -> bool:
    return bool(plain(cell)) and plain(cell) in map(plain, re.split(r"[,;/\u3001\uff0c\uff1b]| or | and ", gold))


def _number(text: str) -> float | None:
    try:
        return float(text.replace("%", "")) / (100 if "%" in text else 1)
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _date(text: str) -> date | None:
    """A missing day or month is the first. Text with no year is no date, so that no score depends on today."""
    text = re.sub(r"\s*[年月]\s*", "-", text.replace("*", "")).replace("日", " ").strip().rstrip("-")
    if len(text) > 60 or not re.search(r"\d", text):
        return None
    from dateutil.parser import parse

    try:
        day = parse(text, default=datetime(4, 1, 1), ignoretz=True).date()
    except (ValueError, ArithmeticError):
        return None
    return day if day.year > 4 else None
