"""Whether an answer says what was expected. Its form is forgiven, and its content is not."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from simrl.core.calls import json_or_text
from simrl.scenario.checks import ExpectedAnswer
from simrl.scenario.variables import as_text

_NUMBER = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?", re.ASCII)
_NUMBER_IN_TEXT = re.compile(rf"(?<![\w.])(?<!\d,)(?>{_NUMBER.pattern})(?![.,]\d)", re.ASCII)
# A hyphen after a letter or a digit is no sign: PR-40 and 10-40 both have 40 in them.
_SIGN = re.compile(r"(?:\u2212|(?<![a-z0-9])(?:[-\u2010-\u2013\uff0d]|minus |negative ))([$€£¥₹]?)(?=\.?\d)")
_BETWEEN_SIGN_AND_DIGITS = re.compile(r"(?<=[-\u2212])(?:[*`]+[$€£¥₹]?|[$€£¥₹] |(?:usd|eur|gbp) ?)(?=\d)")
_COMPOUND = re.compile(r"(?=.*[a-z])\w\S*[._@]\S*\w")
"""A file's name, an address or an identifier."""
_ENDS_IN_SIGN = re.compile(r"(?<![A-Za-z0-9])-$")
_ENDS_IN_POINT = re.compile(r"(?<![^\W\d]|\.)\.$")
_SCRIPTS_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


def answer_holds(expected: ExpectedAnswer, answer: str) -> bool:
    results = {
        "equals": lambda: _says(answer, expected.equals),
        "set": lambda: any(_are_exactly(items, listed(expected.set)) for items in _readings(answer)),
        "contains": lambda: all(_mentions(_normal(answer), value) for value in listed(expected.contains)),
    }
    return all(results[comparison]() for comparison in expected.given)


def text_has(text: str, part: Any) -> bool:
    """For a file, exactly as written. Text may stand anywhere, but 40 is not in 400, 0.40 or -40."""
    if not _is_number(part):
        return as_text(part) in text
    places = re.finditer(re.escape(as_text(part)), text)
    return any(not _cuts_a_number(text, *place.span()) for place in places)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _says(text: str, expected: Any) -> bool:
    """A number is expected by its value, so 5.0 says 5. Text is expected by its letters, so 7 does not say "007"."""
    text = _normal(text)
    if _is_number(expected) and _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", ""))
        return number == expected if isinstance(expected, int) else math.isclose(number, expected, rel_tol=1e-12)
    return text == _normal(as_text(expected))


def _are_exactly(items: list[str], members: list[Any]) -> bool:
    numbers = list(filter(_is_number, members))
    said = (next((number for number in numbers if _says(item, number)), item) for item in items)
    return {_normal(as_text(item)) for item in said} - {""} == {_normal(as_text(member)) for member in members}


def _readings(answer: str) -> list[list[str]]:
    """An answer as a list: JSON, one item a line, or items between commas or semicolons."""
    if isinstance(parsed := json_or_text(answer), list):
        return [list(map(as_text, parsed))]
    unbulleted = re.sub(r"^\s*[-*•]\s+", "", answer, flags=re.MULTILINE)
    return [re.split(separators, unbulleted) for separators in (r"\n", r"[\n;]", r"[\n;,]")]


def _mentions(text: str, expected: Any) -> bool:
    """As whole words and numbers: Ana is not in Anaïs, and 12 is not in 112, 12.5 or -12."""
    wanted = _normal(as_text(expected))
    spans = [(found.start(), found.start() + len(wanted)) for found in re.finditer(f"(?={re.escape(wanted)})", text)]
    if _is_number(expected):
        spans += [number.span() for number in _NUMBER_IN_TEXT.finditer(text) if _says(number[0], expected)]
    if _COMPOUND.fullmatch(wanted):
        spans = [span for span in spans if not _cuts_a_compound(text, *span)]
    return any(
        not (_cuts_a_word(text, start) or _cuts_a_word(text, end) or _cuts_a_number(text, start, end))
        for start, end in spans
    )


def _cuts_a_compound(text: str, start: int, end: int) -> bool:
    """a.txt is not in old_a.txt or a.txt.bak."""
    before, after = text[max(0, start - 2) : start], text[end : end + 2]
    return bool(re.fullmatch(r"[a-z0-9][-_]", before) or re.fullmatch(r"[._][a-z0-9]", after))


def _cuts_a_word(text: str, position: int) -> bool:
    if not 0 < position < len(text):
        return False
    return _is_in_a_word(text[position - 1]) and _is_in_a_word(text[position])


def _is_in_a_word(character: str) -> bool:
    """Where a script does not space its words, any place may be the end of one."""
    is_letter = unicodedata.category(character) in ("Ll", "Lu", "Lt", "Lo", "Nd", "Mn", "Mc")
    return is_letter and not unicodedata.name(character, "").startswith((*_SCRIPTS_WITHOUT_SPACES, "VARIATION"))


def _cuts_a_number(text: str, start: int, end: int) -> bool:
    """Whether the text around this part changes the value of a number at its start or its end."""
    before, part, after = text[max(0, start - 2) : start], text[start:end], text[end : end + 5]
    if re.match(r"-\d", part) and re.search(r"[a-z0-9]$", before):
        return True
    if part[:1].isdigit():
        is_thousands = re.fullmatch(r"\d[,']", before) and re.match(r"\d{3}\b", text[start : start + 4])
        if before[-1:].isdigit() or is_thousands or _ENDS_IN_SIGN.search(before) or _ENDS_IN_POINT.search(before):
            return True
    return part[-1:].isdigit() and re.match(r"\d|\.\d|[,']\d{3}\b", after) is not None


def _normal(text: str) -> str:
    """Each way to write a negative number becomes a hyphen just before its digits."""
    folded = unicodedata.normalize("NFC", " ".join(text.split()).casefold()).replace("\u2019", "'")
    return _SIGN.sub(r"\1-", _BETWEEN_SIGN_AND_DIGITS.sub("", folded)).removesuffix(".")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
