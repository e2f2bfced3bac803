"""Weights & Biases: offline unless asked otherwise, and never a login prompt."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal
from unittest.mock import patch

from simrl.core.episode import Episode
from simrl.core.errors import InputError
from simrl.core.validation import Model, Name
from simrl.runs.folder import RunFolder

_TABLE_EVERY = 20
_TABLE_ROWS = 64
_COLUMNS = ["task", "seed", "prompt", "status", "reward", "perturbations", "turns", "answer"]


class WandbSettings(Model):
    mode: Literal["offline", "online", "disabled"]
    project: Name
    entity: Name | None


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
        import wandb

        if not wandb.login(prompt=False, verify=False):
            raise InputError("wandb.mode=online needs a key: set WANDB_API_KEY, or run `wandb login`")


@contextmanager
def tracking(settings: WandbSettings, folder: RunFolder, config: dict[str, Any]) -> Iterator[Tracker]:
    private = {name: str(folder.path / "wandb") for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR")}
    if settings.mode != "online":
        private["WANDB_CONFIG_DIR"] = str(folder.path / "wandb")
    with patch.dict(os.environ, private | {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}):
        import wandb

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
            settings=wandb.Settings(console="off", x_disable_meta=True, x_disable_stats=settings.mode != "online"),
        )
        exit_code = 1
        try:
            # Our own axis, since wandb's may not go back, and a resumed run repeats the steps after its checkpoint.
            run.define_metric("*", step_metric="step")
            yield Tracker(run)
            exit_code = 0
        finally:
            run.finish(exit_code)


def _row(episode: Episode) -> list[Any]:
    turns = "\n".join(
        f"{turn.name} {json.dumps(turn.arguments)}\n  -> {turn.observation[:2000]}"
        + (f"  [{', '.join(turn.perturbations)}]" if turn.perturbations else "")
        for turn in episode.turns
    )
    fired = ", ".join(episode.perturbations)
    return [episode.task, episode.seed, episode.prompt, episode.status, episode.reward, fired, turns, episode.answer]
