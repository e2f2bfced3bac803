"""A run that has no summary yet, as far as it has come. It may be training while this reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simrl.runs.finished import STAND_IN, Evaluation
from simrl.runs.store import RunStore


@dataclass(frozen=True)
class UnfinishedRun:
    path: Path
    store: RunStore
    identity: Mapping[str, Any]
    planned_steps: int | None
    """None until the run has stored its config."""
    before: Evaluation
    metrics: Mapping[int, Mapping[str, float]]
    measured_on: Mapping[str, str]
    """By scenario, where its result will come from: `real`, `stand-in`, `grounded` or `llm`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        store = RunStore(path)
        facts = store.facts()
        before = {(batch.environment, batch.condition): batch.episodes for batch in store.batches("before", 0)}
        # Release 0.1 says where it scores only in its summary. A real system comes first wherever there is one.
        real_last = sorted(before.items(), key=lambda item: item[0][0] == "real")
        places = {episode.scenario: environment for (environment, _), batch in real_last for episode in batch}
        for name, about in facts.get("scenarios", {}).items():
            places[name] = STAND_IN if about["evaluated_on"] == "real" and about["stand_in"] else about["evaluated_on"]
        planned = facts["config"]["train"]["steps"] if "config" in facts else None
        return cls(path, store, facts["identity"], planned, before, store.metrics(), places)

    @property
    def arm(self) -> str:
        return str(self.identity["arm"])

    @property
    def variant(self) -> str | None:
        return self.identity.get("variant")

    @property
    def seed(self) -> int:
        return int(self.identity["seed"])

    @property
    def trained_on(self) -> str:
        return "real" if self.arm in ("real", "real_perturbed") else str(self.identity["simulator"])
