"""The file of `simrl eval --out`: an episode a line, from which an evaluation resumes and a profile is drawn."""

import fcntl
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Self

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, Problem, refuse_newer
from simrl.core.files import is_cut_short, reading, stream_json_lines
from simrl.envs.backends import STAND_IN

FORMAT_VERSION = 1
_LINE_START = b'{"evaluation": {'


@dataclass(frozen=True)
class Setup:
    """All that the episodes of one evaluation share. Its tasks and conditions may grow, and so are not here."""

    scenario: str
    scenario_fingerprint: str
    agent: str
    sampling: str
    """A digest of the seed and the sampling parameters, since `--extra-body` may hold a secret."""
    tries: PositiveInt
    env: str
    simulator: str
    evaluated_on: str
    unrated: tuple[str, ...]
    """The perturbations with no `probability`, which a rate leaves as they are."""
    version: int = FORMAT_VERSION

    @property
    def is_stand_in(self) -> bool:
        return self.env == "real" and STAND_IN in self.simulator

    @property
    def measured_on(self) -> str:
        """The words before the name of its simulator."""
        return "Measured on" if self.env == "real" and not self.is_stand_in else "Measured in simulation only, on"


@dataclass(frozen=True)
class _Label:
    evaluation: Setup
    condition: Annotated[str, Field(pattern=r"^(clean|perturbed|heldout|only:(?s:.+)|rate:\d(\.\d+)?(e-\d+)?)$")]
    position: NonNegativeInt


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    conditions: Mapping[str, Sequence[Episode]]
    """Each has `tries` episodes in a row for each task."""


_LABEL, _EPISODE = TypeAdapter(_Label), TypeAdapter(Episode)
_CHANGES = {
    "scenario_fingerprint": "the scenario, or a pack or Python file of it, has changed",
    "sampling": "one of --seed, --temperature, --max-tokens and --extra-body has changed",
}


@dataclass
class EvaluationFile:
    path: Path
    setup: Setup | None = None
    episodes: dict[str, dict[int, Episode]] = field(default_factory=dict)
    """By condition and position."""
    _file: BinaryIO | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """A later line for the same condition and position is a second attempt, and replaces the earlier one."""
        saved = cls(path)
        for place, record in islice(stream_json_lines(path), _whole_lines(path)[0]):
            label, episode = _parsed(record, place)
            saved.setup = saved.setup or label.evaluation
            if label.evaluation != saved.setup:
                raise InputError.at(place, "this line is of another evaluation than the first; keep them apart")
            saved.episodes.setdefault(label.condition, {})[label.position] = episode
        return saved

    def evaluation(self) -> Evaluation:
        """The tasks of each condition, up to the first that lacks a try."""
        conditions, tries = {}, self.setup.tries if self.setup else 1
        for condition, own in self.episodes.items():
            played = next(position for position in count() if position not in own)
            if whole := played - played % tries:
                conditions[condition] = [own[position] for position in range(whole)]
        if not (self.setup and conditions):
            raise InputError.at(Place(str(self.path)), "no task has all its tries yet; resume the evaluation")
        return Evaluation(self.setup, conditions)

    def begin(self, setup: Setup) -> None:
        """Refuses to mix two evaluations."""
        was, self.setup = self.setup or setup, setup
        changes = [
            _CHANGES.get(key, f"{key} was {getattr(was, key)!r}, and is now {now!r}")
            for key, now in vars(setup).items()
            if getattr(was, key) != now
        ]
        if changes:
            advice = "this file is of another evaluation; restore what changed to resume it, or choose another --out"
            raise InputError(*(Problem(cause, Place(str(self.path))) for cause in (*changes, advice)))

    def scored(self, condition: str) -> dict[int, Episode]:
        """The episodes that need not be played again. One that was lost to an outage does."""
        return {position: episode for position, episode in self.episodes.get(condition, {}).items() if episode.grade}

    def add(self, condition: str, episodes: Mapping[int, Episode]) -> None:
        assert self._file and self.setup
        own = self.episodes.setdefault(condition, {})
        new = {position: episode for position, episode in episodes.items() if own.get(position) != episode}
        for position, episode in new.items():
            record = asdict(_Label(self.setup, condition, position)) | asdict(episode)
            self._file.write(f"{json.dumps(record)}\n".encode())
        self._file.flush()
        own |= new


@contextmanager
def appending(path: Path) -> Iterator[EvaluationFile]:
    """Takes up the evaluation that is there, or starts one. A file that gets no episode is removed."""
    place = Place(str(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise InputError.at(place, f"cannot create the file: {error.strerror}; choose another --out") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            saved = EvaluationFile.read(path)
        except BlockingIOError:
            raise InputError.at(place, "another command is writing this file") from None
        except InputError as error:
            cause = "cannot create the file: it exists, and is no evaluation to resume; choose another --out"
            raise InputError(Problem(cause, place), *error.problems) from None
        if size := file.truncate(_whole_lines(path)[1]):
            file.seek(size - 1)
            file.write(b"" if file.read() == b"\n" else b"\n")
        saved._file = file
        try:
            yield saved
        finally:
            if not saved.episodes:
                path.unlink()


def _whole_lines(path: Path) -> tuple[int | None, int]:
    """Their number, or None for all, and their bytes. A kill or a full disk may have cut the last one short."""
    lines, size, last = 0, 0, b""
    with reading(path, None), path.open("rb") as file:
        for last in file:
            lines, size = lines + bool(last.strip()), size + len(last)
    if not last.endswith((b"\n", b"\r")) and is_cut_short(last, _LINE_START):
        return lines - 1, size - len(last)
    return None, size


def _parsed(record: Any, place: Place) -> tuple[_Label, Episode]:
    if not (isinstance(record, dict) and isinstance(record.get("evaluation"), dict)):
        cause = "this line has no `evaluation`, so it is not from `simrl eval --out`, or is from release 0.1"
        raise InputError.at(place, cause)
    refuse_newer("evaluation format", record["evaluation"].get("version"), FORMAT_VERSION, place)
    try:
        return _LABEL.validate_python(record), _EPISODE.validate_python(record)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError.at(place, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
