"""The columns of a theme's tables, and how their values are drawn."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from simrl.core.documents import located
from simrl.core.errors import InputError
from simrl.core.validation import Model, Name

_SOURCES = ("choices", "range", "dates", "pattern", "fake", "references", "sql")
_PATTERN_PIECE = re.compile(r"\{word\}|#|\?|\[([^\]]*)\]")
_OPENINGS = "b br c cl d dr f g gr h j k kr l m n p qu r s sk st t th tr v w z".split()  # noqa: SIM905
_MIDDLES = "b d g k l ld lv m mb n nd nt r rk rn rv s st t v x z".split()  # noqa: SIM905
_ENDINGS = "a ac al an ara el en er eth ia ic in io is ix o on or ova um us yn".split()  # noqa: SIM905
_TRIES_A_VALUE = 200
_CHANGEABLE_SQL = re.compile(r"\brandom(blob)?\s*\(|'now'|\bcurrent_(date|time|timestamp)\b", re.IGNORECASE)


def _repeatable(sql: str) -> str:
    if found := _CHANGEABLE_SQL.search(sql):
        raise ValueError(f"{found[0].rstrip('( ')} would make one seed give different worlds; use a drawn column")
    return sql


def ordered(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    if pair[0] > pair[1]:
        raise ValueError("expected [lowest, highest]")
    return pair


Sql = Annotated[Name, AfterValidator(_repeatable)]
Dates = Annotated[tuple[date, date], AfterValidator(ordered)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]


class Column(Model):
    choices: Annotated[tuple[str | int | float, ...], Field(min_length=1)] | None = None
    range: Annotated[tuple[Number, Number], AfterValidator(ordered)] | None = None
    step: Annotated[PositiveFloat, Field(ge=1e-6)] = 1
    dates: Dates | None = None
    pattern: Name | None = None
    fake: Literal["name", "first_name", "last_name", "company", "city", "country", "job", "color_name"] | None = None
    references: Name | None = None
    sql: Sql | None = None
    """An expression over the row, which may use windows and other tables."""
    unique: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in _SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(_SOURCES)}")
        return self

    def draw(self, count: int, rng: Random, *, unique: bool = False) -> list[Any]:
        """Values for a column that is neither a reference nor derived."""
        one = self._generator(rng)
        if not (unique or self.unique):
            return [one() for _ in range(count)]
        values: dict[str, Any] = {}
        for _ in range(count * _TRIES_A_VALUE):
            if len(values) < count:
                value = one()
                values.setdefault(str(value).casefold(), value)
            else:
                break
        if len(values) < count:
            cause = f"{count} rows need different values here, and only {len(values)} came up; allow more values"
            raise InputError.at(self.place(), cause)
        return list(values.values())

    def _generator(self, rng: Random) -> Callable[[], Any]:
        if choices := self.choices:
            return lambda: rng.choice(choices)
        if dates := self.dates:
            return lambda: day_between(*dates, rng)
        if pattern := self.pattern:
            return lambda: " ".join(_PATTERN_PIECE.sub(lambda piece: _fill(piece, rng), pattern).split())
        if self.range:
            # In floats, three steps of 0.1 are not 0.3.
            low, high, step = (Decimal(str(number)) for number in (*self.range, self.step))
            kind, steps = int if low % 1 == step % 1 == 0 else float, int((high - low) / step)
            return lambda: kind(low + step * rng.randint(0, steps))
        faker = _faker()
        faker.seed_instance(rng.getrandbits(48))
        fake: Callable[[], str] = getattr(faker, str(self.fake))
        return fake


ColumnOrChoices = Annotated[Column, BeforeValidator(lambda v: _as_choices(v) if isinstance(v, list) else v)]


def _as_choices(values: list[Any]) -> Any:
    place = getattr(values, "place", None)
    return located({"choices": values}, place) if place else {"choices": values}


def day_between(first: date, last: date, rng: Random) -> str:
    return (first + timedelta(rng.randint(0, (last - first).days))).isoformat()


def deal(keys: Sequence[Any], count: int, rng: Random) -> list[Any]:
    """References to `keys`: two to each while they last, so that few lists are empty, and the rest at random."""
    dealt = [*rng.sample(keys, len(keys)), *rng.sample(keys, len(keys))][:count]
    dealt += rng.choices(keys, k=count - len(dealt))
    rng.shuffle(dealt)
    return dealt


def _fill(piece: re.Match[str], rng: Random) -> str:
    match piece[0]:
        case "{word}":
            return "".join(map(rng.choice, (_OPENINGS, "aeiou", _MIDDLES, _ENDINGS))).capitalize()
        case "#":
            return rng.choice("123456789")
        case "?":
            return rng.choice("ABCDEFGHJKLMNPQRSTVWXZ")
    return rng.choice(piece[1].split("|"))


@cache
def _faker() -> Any:
    from faker import Faker

    return Faker("en_US", use_weighting=False)
