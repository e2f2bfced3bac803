"""AgentWorldBench's records: each is one turn of a trajectory, with the turns before it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from simrl.core.errors import InputError, Place
from simrl.core.files import is_file, stream_json_lines
from simrl.core.validation import Name, validate
from simrl.models.chat import Message
from simrl.scenario.schema import Domain

SUFFIX = "_test.jsonl"

_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _last_part(task: Any) -> Any:
    return task.rpartition("/")[2].strip().lower() if isinstance(task, str) else task


def _whole(number: Any) -> Any:
    """pandas writes 7 as 7.0 once a column has a gap."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


class Labelled(BaseModel):
    """What every file of the benchmark says of a record. Other fields are passed on as they are."""

    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    domain: Annotated[Domain, BeforeValidator(_last_part), Field(alias="task")]
    trajectory: Annotated[Name | None, BeforeValidator(_whole), Field(alias="id")] = None
    """All turns of a trajectory have one id."""


class Record(Labelled):
    system_str: str | None = None
    prompt: _Texts
    response: _Texts
    current_prompt: str | None = None
    turn_idx: PositiveInt

    @model_validator(mode="after")
    def _has_its_turn(self) -> Self:
        if self.turn_idx > min(len(self.prompt), len(self.response)):
            raise ValueError(
                f"turn_idx is {self.turn_idx}, counted from 1, but prompt has {len(self.prompt)} entries"
                f" and response {len(self.response)}"
            )
        return self

    @property
    def key(self) -> str:
        """Turns of one trajectory begin alike, and so belong on one replica."""
        return f"{self.domain}/{self.trajectory or self.prompt[0]}"

    @property
    def history(self) -> list[tuple[str, str]]:
        return list(zip(self.prompt[: self.turn_idx - 1], self.response, strict=False))

    def messages(self) -> list[Message]:
        """What the world model is sent: the record's own text, unchanged."""
        messages: list[Message] = [{"role": "system", "content": self.system_str}] if self.system_str else []
        for action, observation in self.history:
            messages += [{"role": "user", "content": action}, {"role": "assistant", "content": observation}]
        return [*messages, {"role": "user", "content": self.prompt[self.turn_idx - 1]}]


class Predicted(Record):
    gen: str | None


L = TypeVar("L", bound=Labelled)


def data_files(folder: Path) -> list[Path]:
    # macOS leaves a ._NAME beside each file that it archives.
    if files := sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith(".")):
        return files
    cause = f"the folder has no file named DOMAIN{SUFFIX}" if folder.is_dir() else "this is not a folder"
    raise InputError.at(Place(str(folder)), f"{cause}; --data-dir is the folder of files such as mcp{SUFFIX}")


def read_records(paths: Sequence[Path], shape: type[L]) -> Iterator[tuple[dict[str, Any], L]]:
    """One at a time, each as it was written and as it is understood."""
    for path in paths:
        if path.exists() and not is_file(path):
            raise InputError.at(Place(str(path)), "expected a file of JSON Lines, and not a folder or a pipe")
        place = None
        for place, written in stream_json_lines(path):
            if not isinstance(written, dict):
                raise InputError.at(place, "expected one record a line, as a JSON object, with no [ ] around them")
            yield written, validate(shape, written, place)
        if place is None:
            raise InputError.at(Place(str(path)), "the file holds no records")
