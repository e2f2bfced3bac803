"""A scenario as files for verl's own command: two datasets, and the agent loop's settings.

A row names a task and a seed, from which the agent loop draws the task again.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveInt
from ruamel.yaml import YAML

from simrl.core.errors import InputError, refuse_newer
from simrl.core.files import written_whole
from simrl.core.validation import Model, Name
from simrl.envs.factory import EnvironmentSpec, Kind, SimulatingModelSettings
from simrl.models.chat import ModelSettings
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Condition, Scenario
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Task, make_task

DATASET_VERSION = 1
_AGENT = "simrl"


class LoopSettings(Model):
    scenario: Name
    perturbations: tuple[Name, ...] = ()
    env: Kind = "grounded"
    world_model: SimulatingModelSettings | None = None
    judge: ModelSettings | None = None
    user_model: ModelSettings | None = None
    turn_tokens: PositiveInt = 1024
    simulators: PositiveInt = 2

    def spec(self) -> EnvironmentSpec:
        scenario = load_scenario(self.scenario, self.perturbations)
        return EnvironmentSpec.of(scenario, self.env, self.world_model, self.judge, self.user_model)


def write_dataset(
    settings: LoopSettings, folder: Path, condition: Condition, tasks: int, test_tasks: int, seed: int
) -> None:
    """Training is under `condition`. Each test task is there clean and perturbed, which verl reports apart."""
    import pyarrow
    import pyarrow.parquet

    spec = settings.spec()
    scenario, source = spec.scenario, TaskSource(spec.scenario, test_tasks)
    spec.check(scenario.perturbations_for("perturbed"))
    tested: tuple[Condition, ...] = ("clean", "perturbed")
    files = {
        "train": _rows(scenario, source.training("training", seed, 0, tasks), condition, training=True),
        "test": [row for name in tested for row in _rows(scenario, source.evaluation, name, training=False)],
    }
    loop = {
        "name": _AGENT,
        "_target_": "simrl.learn.verl.agent_loop.ScenarioLoop",
        "simrl": settings.model_dump(mode="json", exclude_defaults=True),
    }
    with written_whole(folder) as scratch:
        scratch.mkdir()
        for name, rows in files.items():
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), scratch / f"{name}.parquet")
        YAML().dump([loop], scratch / "agent_loop.yaml")


def task_of(scenario: Scenario, info: Mapping[str, Any], step: int) -> Task:
    """The task of a row's `extra_info`, at verl's step."""
    refuse_newer("dataset format", info["version"], DATASET_VERSION, None)
    task = make_task(scenario, info["task"], info["seed"])
    if info["fingerprint"] not in (task.fingerprint, task.fingerprint_as_drawn):
        raise InputError(f"task {task.id!r} has changed since the dataset was written; run `simrl export` again")
    return task.under(scenario.perturbations_for(info["condition"]), step - 1 if info["training"] else None)


def _rows(scenario: Scenario, tasks: Sequence[Task], condition: Condition, *, training: bool) -> list[dict[str, Any]]:
    common = {"version": DATASET_VERSION, "condition": condition, "training": training}
    return [
        {
            "prompt": [
                *([{"role": "system", "content": task.system}] if task.system else []),
                {"role": "user", "content": task.prompt},
            ],
            "agent_name": _AGENT,
            "data_source": f"{scenario.name}/{condition}",
            "reward_model": {"style": "rule", "ground_truth": ""},  # verl's validation reads this column.
            "extra_info": common
            | {"index": index, "task": task.id, "seed": task.seed, "fingerprint": task.fingerprint_as_drawn},
        }
        for index, task in enumerate(tasks)
    ]
