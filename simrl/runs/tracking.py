"""Weights & Biases: offline unless asked otherwise, and never a login prompt."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal
from unittest.mock import patch

from pydantic import field_validator

from simrl.core.calls import to_json
from simrl.core.episode import Episode, Event, Message
from simrl.core.errors import InputError, RunFailure
from simrl.core.validation import Model, Name
from simrl.runs.folder import RunFolder

_QUIET = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
# By default wandb waits for ever on a network that is down. What it has not sent stays for `wandb sync`.
_FINISH_TIMEOUT_S = 300
_TABLE_EVERY = 20
_TABLE_ROWS = 64
_COLUMNS = ["task", "seed", "prompt", "status", "reward", "perturbations", "turns", "answer"]


class WandbSettings(Model):
    mode: Literal["offline", "online", "disabled"]
    project: Name
    entity: Name | None

    @field_validator("project")
    @classmethod
    def _as_wandb_takes_it(cls, project: str) -> str:
        if len(project) > 128 or set(project) & set("/\\#?%:"):
            raise ValueError("wandb takes up to 128 characters, and none of / \\ # ? % : (a team goes in wandb.entity)")
        return project


@dataclass(frozen=True)
class Tracker:
    run: Any

    def log_step(self, step: int, metrics: Mapping[str, float], episodes: Sequence[Episode]) -> None:
        import wandb

        record: dict[str, Any] = {"step": step, **metrics}
        if step == 1 or step % _TABLE_EVERY == 0:
            record["episodes"] = wandb.Table(columns=list(_COLUMNS), data=list(map(_row, episodes[:_TABLE_ROWS])))
        self.run.log(record)

    def log_summary(self, summary: Mapping[str, Any]) -> None:
        self.run.summary.update(summary)


def check_login(settings: WandbSettings) -> None:
    if settings.mode == "online":
        # Left at offline, WANDB_MODE would make a good key look like none.
        with _wandb({"WANDB_MODE": "online"}) as wandb:
            if not wandb.login(prompt=False, verify=False):
                raise InputError("wandb.mode=online needs a key: set WANDB_API_KEY, or run `wandb login`")


@contextmanager
def tracking(settings: WandbSettings, folder: RunFolder, config: dict[str, Any]) -> Iterator[Tracker]:
    private = {name: str(folder.path / "wandb") for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR")}
    if settings.mode != "online":
        private["WANDB_CONFIG_DIR"] = str(folder.path / "wandb")
    with _wandb(private) as wandb:
        # Kept with the run, so that a resumed run goes on as the same wandb run.
        run_id = folder.store.facts().get("wandb_id") or secrets.token_hex(8)
        folder.store.put_facts(wandb_id=run_id)
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            mode=settings.mode,
            id=run_id,
            resume="allow" if settings.mode == "online" else None,
            name=folder.path.name,
            dir=folder.path,
            config=config,
            allow_val_change=True,
            settings=wandb.Settings(
                console="off",
                x_disable_meta=True,
                x_disable_stats=settings.mode != "online",
                finish_timeout=_FINISH_TIMEOUT_S,
            ),
        )
        try:
            # Our own axis, since wandb's may not go back, and a resumed run repeats the steps after its checkpoint.
            run.define_metric("*", step_metric="step")
            yield Tracker(run)
        except BaseException:
            # A scheduler's signal ends wandb's own process too, and that must not hide why the run ended.
            for end in (run.finish, wandb.teardown):
                with suppress(Exception, SystemExit):
                    end(1)
            raise
        run.finish()


@contextmanager
def _wandb(variables: dict[str, str]) -> Iterator[Any]:
    with patch.dict(os.environ, _QUIET | variables):
        import wandb

        try:
            yield wandb
        except wandb.Error as error:
            raise RunFailure(f"wandb: {error}; wandb.mode=offline needs no key and no network") from None


def _row(episode: Episode) -> list[Any]:
    fired, turns = ", ".join(episode.perturbations), "\n".join(map(_event, episode.events))
    return [episode.task, episode.seed, episode.prompt, episode.status, episode.reward, fired, turns, episode.answer]


def _event(event: Event) -> str:
    if isinstance(event, Message):
        return f"{event.role}: {event.text[:2000]}"
    faults = f"  [{', '.join(event.perturbations)}]" if event.perturbations else ""
    return f"{event.name} {to_json(event.arguments)}\n  -> {event.observation[:2000]}{faults}"
