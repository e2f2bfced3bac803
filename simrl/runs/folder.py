"""A run's folder: who may write to it, whether it may be resumed, and from which step."""

import errno
import json
import os
import secrets
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from simrl.core.console import warn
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

    def resume_step(self) -> int:
        """That of the last checkpoint that is still whole. A copy or a disk may have cut later ones short."""
        steps = sorted(self._checkpointed_steps(), reverse=True)
        cut = list(takewhile(lambda step: not _is_whole(self.checkpoint(step)), steps))
        if cut and cut == steps:
            cause = "this checkpoint is cut short, and no other is whole; copy it again, or remove it to start over"
            raise InputError(*(Problem(cause, Place(str(self.checkpoint(step)))) for step in cut))
        for step in cut:
            warn(f"{self.checkpoint(step)} is cut short; going on from an earlier one.")
            self.checkpoint(step).rename(self.checkpoint(step).with_suffix(f".cut-{secrets.token_hex(2)}"))
        return self.last_step()

    def keep_checkpoints(self, number: int) -> None:
        for step in sorted(self._checkpointed_steps())[:-number]:
            remove(self.checkpoint(step))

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


def has_begun(path: Path) -> bool:
    return (path / FILE_NAME).exists() and "start" in RunStore(path).facts()


def _is_whole(checkpoint: Path) -> bool:
    """torch writes zip files, which end with their table of contents."""
    files = list(checkpoint.rglob("*.pt")) if checkpoint.is_dir() else [checkpoint]
    return all(map(is_zipfile, files))


@contextmanager
def claim(
    path: Path,
    identity: dict[str, Any],
    steps: int,
    stored_identity: Callable[[dict[str, Any]], dict[str, Any]] = itemgetter("identity"),
) -> Iterator[RunFolder]:
    """Start a run in this folder, or take up the one that is there if its facts say that it is the same run."""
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
        if changes := list(_changes(stored_identity(folder.store.facts()), identity)):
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
            was, now = (text if len(text) <= 200 else f"{text[:200]}..." for text in (was, now))
            yield f"{key} was {was} when this run began, and is now {now}"
