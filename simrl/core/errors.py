"""Errors, by whose fault they are: the user's input, a call, the environment, or the run as a whole."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Place:
    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Problem:
    cause: str
    place: Place | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class InputError(Exception):
    """The user gave us something wrong. Commands print each problem on a line and exit with 2."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = tuple(dict.fromkeys(Problem(p) if isinstance(p, str) else p for p in problems))
        super().__init__(*self.problems)

    @classmethod
    def at(cls, place: Place | None, cause: str) -> "InputError":
        return cls(Problem(cause, place))

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class ToolError(Exception):
    """A twin refuses a call. The call is rolled back, and the policy reads the message."""


class EnvironmentFailure(Exception):
    """The simulator or server broke. The episode has no reward and teaches nothing."""

    counts: Mapping[str, float] = {}
    """What the failed turn spent."""

    perturbations: tuple[str, ...] = ()
    """What had fired on the failed turn."""


class RunFailure(Exception):
    """The work cannot go on, though the input was valid. Commands print the cause and exit with 1."""


def refuse_newer(label: str, version: object, newest: int, place: Place | None) -> None:
    """For every format that is stored. A version that is not a number is the reader's to report."""
    if isinstance(version, int) and version > newest:
        raise InputError.at(place, f"this is {label} {version}, and this simrl reads up to {newest}; upgrade simrl")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if near := get_close_matches(name, names, n=1):
        return f"; did you mean {near[0]!r}?"
    return f"; choose from {', '.join(names)}" if names else ""
