"""A run's folder: who may write to it, whether it may be resumed, and from which step."""

import errno
import json
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simrl.core.errors import InputError, Place, Problem, RunFailure
from simrl.core.files import locked, remove, write_text
from simrl.runs.store import FILE_NAME, RunStore, no_room

_OURS = ("start", "policy", "checkpoints", "summary.json")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    store: RunStore

    @property
    def start(self) -> Path:
        """The tiny policy after its warm start."""
        return self.path / "start"

    @property
    def policy(self) -> Path:
        return self.path / "policy"

    def checkpoint(self, step: int) -> Path:
        """A file or a folder, as the learner has it. It takes this name only once it is whole."""
        return self.path / "checkpoints" / f"step-{step}"

    def last_step(self) -> int:
        """A checkpoint is written after its step is stored, so the store always reaches this far."""
        return max(self._checkpointed_steps(), default=0)

    def drop_checkpoints_before(self, step: int) -> None:
        for earlier in self._checkpointed_steps():
            if earlier < step:
                remove(self.checkpoint(earlier))

    def finished(self, steps: int) -> dict[str, Any] | None:
        """The summary, if the run is complete at this many steps."""
        summary: dict[str, Any] | None = self.store.facts().get("summary")
        return summary if summary and summary["steps"] == steps and self.policy.is_dir() else None

    def finish(self, summary: dict[str, Any]) -> None:
        self.store.put_facts(summary=summary)
        write_text(self.path / "summary.json", json.dumps(summary, indent=2, ensure_ascii=False) + "\n")

    def _checkpointed_steps(self) -> list[int]:
        numbers = (path.name.removeprefix("step-") for path in self.path.glob("checkpoints/step-*"))
        return [int(number) for number in numbers if number.isdecimal()]


@contextmanager
def claim(path: Path, identity: dict[str, Any], steps: int) -> Iterator[RunFolder]:
    """Start a run in this folder, or take up the one that is there if it is the same run."""
    place = Place(str(path))
    with locked(path), _resumable(path):
        if not (path / FILE_NAME).exists():
            if taken := [name for name in _OURS if (path / name).exists()]:
                raise InputError.at(
                    place, f"this is not a run, and one would replace its {taken[0]}; choose another run_dir"
                )
            RunStore.create(path, {"identity": identity})
        folder = RunFolder(path.resolve(), RunStore(path))
        if "start" not in folder.store.facts() and not folder.start.exists():
            folder.store.put_facts(identity=identity)  # It never got going, so there is nothing to mix up.
        if changes := list(_changes(folder.store.facts()["identity"], identity)):
            advice = "restore what changed to resume this run, or choose another run_dir"
            raise InputError(*(Problem(cause, place) for cause in (*changes, advice)))
        if (done := max(folder.last_step(), folder.store.facts().get("summary", {}).get("steps", 0))) > steps:
            raise InputError.at(
                place, f"this run has done {done} steps; train.steps may grow, but not shrink to {steps}"
            )
        yield folder


@contextmanager
def _resumable(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Interrupted. The same command resumes the run.")
        raise
    except (InputError, RunFailure):
        raise
    except Exception as error:
        # By its words, since torch, safetensors and Ray each wrap the system's error in one of their own.
        told = "".join(traceback.format_exception(error))
        for cause in (cause for cause in map(os.strerror, _NO_ROOM) if cause in told):
            raise no_room(getattr(error, "filename", None) or path, cause) from None
        raise


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    # An identity leaves out what is at its default, so a setting that a later release adds changes no older run.
    for key in old | new:
        was, now = (json.dumps(side[key], sort_keys=True) if key in side else "at its default" for side in (old, new))
        if was != now and key == "scenario":
            yield "the scenario, or a pack or Python file of it, has changed since this run began"
        elif was != now:
            yield f"{key} was {was} when this run began, and is now {now}"
