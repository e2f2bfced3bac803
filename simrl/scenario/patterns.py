"""JSON Schema's patterns, which are JavaScript's (ECMA-262). Python's own syntax, such as `(?i)`, is taken too."""

from functools import lru_cache

import regex

_MATCH_SECONDS = 1
_PIECE = regex.compile(r"\\u\{\p{AHex}+\}|\\c[A-Za-z]|\\k<|\\[pP]\{[^}]*\}|\\.|\[:\w+:\]|\[\^\]|.", regex.DOTALL)
_SURROGATE_PAIR = regex.compile(r"\\u([Dd][89ABab]\p{AHex}{2})\\u([Dd][C-Fc-f]\p{AHex}{2})")
# Where the `regex` module would read the same text in another way. In JavaScript, digits and words are ASCII.
_OUTSIDE_A_SET = {
    **{escape: f"(?a:{escape})" for escape in (r"\d", r"\D", r"\w", r"\W", r"\b", r"\B")},
    "$": r"\Z",
    "[^]": "(?s:.)",
    r"\k<": r"\g<",
}
_INSIDE_A_SET = {r"\d": "0-9", r"\D": r"\x00-/:-\U0010ffff", r"\w": "A-Z_a-z0-9", r"\W": r"\x00-/:-@\[-^`{-\U0010ffff"}


def matches(pattern: str, text: str) -> bool:
    """A search that backtracks for too long counts as no match, so that no argument can hang an episode."""
    try:
        return compiled(pattern).search(text, timeout=_MATCH_SECONDS) is not None
    except TimeoutError:
        return False


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises `regex.error`."""
    pieces: list[str] = []
    in_set = False
    for piece in _PIECE.findall(_SURROGATE_PAIR.sub(_as_one_escape, pattern)):
        if piece.startswith(r"\u{"):
            pieces.append(rf"\U{int(piece[3:-1], 16):08x}")
        elif piece.startswith(r"\c") and len(piece) == 3:
            pieces.append(rf"\x{ord(piece[2]) % 32:02x}")
        elif in_set and piece in _INSIDE_A_SET and pieces[-1] == "-":
            pieces[-1] = rf"\-{_INSIDE_A_SET[piece]}"  # `[.-\w]` is no range.
        elif piece == "$" and "(?m)" in pattern:
            pieces.append(piece)
        else:
            pieces.append((_INSIDE_A_SET if in_set else _OUTSIDE_A_SET).get(piece, piece))
        in_set = piece not in ("]", "[^]") if in_set else piece == "["
    return regex.compile("".join(pieces))


def _as_one_escape(pair: "regex.Match[str]") -> str:
    return rf"\u{{{ord(bytes.fromhex(pair[1] + pair[2]).decode('utf-16-be')):x}}}"
