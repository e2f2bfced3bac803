"""The record that a stage leaves in the model's folder. The next stage reads its split from it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from simrl.core.errors import InputError, Place, refuse_newer
from simrl.core.files import is_file, write_text
from simrl.core.json_documents import read_json_values
from simrl.core.validation import validate
from simrl.worldmodel.stages.settings import SplitKey, StageName

FILE_NAME = "simrl_stage.json"
VERSION = 1


class SplitRule(BaseModel):
    by: SplitKey
    share: float = Field(gt=0, lt=1)


class Report(BaseModel):
    version: int = VERSION
    stage: StageName
    scenario: str
    scenarios: list[str] = []
    """Of a mixture, all that it was trained on."""
    model: str
    """The one that the stage started from."""
    split: SplitRule
    settings: dict[str, Any]
    data: dict[str, Any]
    objective: Literal["loss", "reward"]
    before: dict[str, float] | None = None
    after: dict[str, float] | None = None
    change: dict[str, float] | None = None
    """Of an objective that is sampled: its mean, and the low and high ends of a 95% interval."""
    fidelity: dict[str, Any] | None = None
    """Of a mixture, after training: `seen` on the test split, and `unseen` on scenarios that it never learned."""
    notes: list[str]
    files: list[str]
    """What else the stage put in the folder."""
    earlier: "Report | None" = None
    """That of the model that the stage started from."""

    def split_of(self, scenario: str) -> SplitRule | None:
        """That of the last stage that trained this model on the scenario."""
        if scenario == self.scenario or scenario in self.scenarios:
            return self.split
        return self.earlier.split_of(scenario) if self.earlier else None

    def write(self, folder: Path) -> None:
        write_text(folder / FILE_NAME, self.model_dump_json(indent=2) + "\n")


def read_report(folder: Path) -> Report | None:
    if not is_file(path := folder / FILE_NAME):
        return None
    data, place = next(iter(read_json_values(path)), None), Place(str(path))
    refuse_newer("stage report format", data.get("version") if isinstance(data, dict) else None, VERSION, place)
    return validate(Report, data, place)


def check_destination(out: Path, *, force: bool) -> None:
    """Even by force, only what a stage wrote is replaced."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_file(out / FILE_NAME):
        raise InputError.at(Place(str(out)), "this exists, and no stage wrote it; choose another --out")
    if not force:
        raise InputError.at(Place(str(out)), "this holds a trained model; choose another --out, or give --force")
    report = read_report(out)
    assert report is not None
    if others := sorted({path.name for path in out.iterdir()} - {FILE_NAME, *report.files}):
        cause = (
            f"--force would also delete {', '.join(others)}, which no stage wrote; move that, or choose another --out"
        )
        raise InputError.at(Place(str(out)), cause)
