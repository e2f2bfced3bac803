"""Text for storing and showing: that of users and models made safe, and counts in words."""

import re

# Controls but for tab and newline, the marks that reorder a line, and halves of characters.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With what a terminal would obey spelt out, as in `\\x1b`. Lines and every script stay as they are."""
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_json(text: str) -> str:
    """As `printable`, but what JSON may hold unescaped is spelt JSON's way, so that it reads back the same."""
    return printable(re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))


def printable_line(text: str) -> str:
    """For a name or a table's cell, which must not break its line either."""
    return printable(re.sub(r"[^\S ]", " ", text))


def whole_characters(text: str) -> str:
    """Join the halves that `\\ud83d\\ude00` leaves. Half a character alone could not be printed or stored."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encodable(text: str) -> str:
    """With `?` for each half of a character, which is valid in JSON but cannot be sent, stored or tokenized."""
    return text.encode(errors="replace").decode()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
