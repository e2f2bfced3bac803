"""`state.world`: each task is a question about a fictional world, drawn with that world."""

from collections import OrderedDict
from random import Random
from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from simrl.core.draws import uniform
from simrl.core.errors import InputError
from simrl.core.validation import Model
from simrl.scenario.perturbation import Split
from simrl.worlds.loading import load_theme
from simrl.worlds.questions import Question
from simrl.worlds.theme import Theme
from simrl.worlds.world import WORLDS_A_SEED, World, build_world

_CACHE_BYTES = 128 * 2**20
_MAX_WORLDS_TRIED = 50

WorldCount = Annotated[int, Field(ge=1, le=WORLDS_A_SEED)]


class WorldSpec(Model):
    theme: tuple[Theme, ...] = Field(min_length=1)
    """In a file, a name or a path, or a list of them. They are read at once, so that workers need no shared disk."""
    train_worlds: WorldCount = 1_000
    test_worlds: WorldCount = 200

    @model_validator(mode="wrap")
    @classmethod
    def _read_themes(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, dict) and isinstance(named := data.get("theme"), str | list):
            place = getattr(data, "places", {}).get("theme")
            names = [named] if isinstance(named, str) else named
            if not all(isinstance(name, str | Theme) for name in names):
                raise ValueError("theme: expected names or paths")
            data["theme"] = [load_theme(name, place) if isinstance(name, str) else name for name in names]
        return handler(data)

    def draw(self, split: Split, rng: Random) -> tuple[World, Question]:
        """Training worlds are those that `simrl world build` makes from seed 0, and test worlds those of seed 1."""
        for _ in range(_MAX_WORLDS_TRIED):
            number = rng.randrange(self.train_worlds if split == "train" else self.test_worlds)
            theme = self.theme[number % len(self.theme)]
            world = _WORLDS.get(theme, number if split == "train" else WORLDS_A_SEED + number)
            if questions := [q for q in world.questions if theme.is_invented or self._split_of(q) == split]:
                return world, rng.choice(questions)
        cause = (
            f"no question fell to the {split} split: given rows are split by subject, so questions need more subjects"
        )
        raise InputError.at(self.place("theme"), cause)

    def _split_of(self, question: Question) -> Split:
        """Where every world has the same rows, all that can be kept from training is the subjects."""
        share = self.test_worlds / (self.train_worlds + self.test_worlds)
        return "test" if uniform("subject", question.subject or question.text) < share else "train"


class _Worlds:
    """The worlds drawn last. Building one costs far more than the rest of drawing a task."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, int], World] = OrderedDict()
        self._bytes = 0

    def get(self, theme: Theme, number: int) -> World:
        if (world := self._kept.get((theme.fingerprint, number))) is None:
            world = self._kept[theme.fingerprint, number] = build_world(theme, number)
            self._bytes += len(world.snapshot)
            while self._bytes > _CACHE_BYTES:
                self._bytes -= len(self._kept.popitem(last=False)[1].snapshot)
        return world


_WORLDS = _Worlds()
