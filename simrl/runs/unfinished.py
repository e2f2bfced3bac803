"""A run that has no summary yet, as far as it has come. It may be training while this reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from simrl.runs.finished import Evaluation, StoredRun, measured_on, read_evaluation
from simrl.runs.store import RunStore


@dataclass(frozen=True)
class UnfinishedRun(StoredRun):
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
        before = read_evaluation(store, "before", 0)
        # Release 0.1 says where it scores only in its summary. A real system comes first wherever there is one.
        real_last = sorted(before.items(), key=lambda item: item[0][0] == "real")
        places = {episode.scenario: environment for (environment, _), batch in real_last for episode in batch}
        places |= {name: measured_on(about) for name, about in facts.get("scenarios", {}).items()}
        planned = facts["config"]["train"]["steps"] if "config" in facts else None
        return cls(path, store, facts["identity"], planned, before, store.metrics(), places)
