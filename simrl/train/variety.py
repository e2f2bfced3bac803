"""What training mixes in beside a scenario's own perturbations: clean episodes, other packs, and a price on calls.

A policy that only ever meets faults which pass learns to go on calling. None of this is in an evaluation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from simrl.core.calls import Tool
from simrl.core.draws import uniform
from simrl.core.errors import InputError
from simrl.scenario.builtin_tools import GIVE_UP, builtin_tools
from simrl.scenario.loading import load_scenario
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Condition, Reward, Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.tools import offer

CLEAN = "clean"


@dataclass(frozen=True)
class Stratum:
    """What a share of the training groups is played under."""

    share: float
    perturbations: tuple[Perturbation, ...]
    reward: Reward
    added_tools: tuple[Tool, ...] = ()
    """The built-in ones that its perturbations need. Every arm is offered them."""


@dataclass(frozen=True)
class Variety:
    strata: tuple[Stratum, ...]
    """The last is the scenario's own, which takes the share that the others leave."""
    unused_packs: tuple[str, ...]
    scenario_reward: Reward

    @classmethod
    def of(
        cls, scenario: Scenario, path: Path, packs: Sequence[str], mix: Mapping[str, float], call_cost: float | None
    ) -> Self:
        """The scenario was loaded from `path` with `packs`."""
        reward = scenario.reward if call_cost is None else scenario.reward.model_copy(update={"call_cost": call_cost})
        strata = {
            name: Stratum(share, (), reward)
            if name == CLEAN
            else _of_pack(scenario, load_scenario(path, [*packs, name]), share, reward)
            for name, share in sorted(mix.items())
            if share
        }
        own = Stratum(1, scenario.perturbations_for("perturbed"), reward)
        unused = tuple(name for name in strata if not strata[name])
        return cls((*filter(None, strata.values()), own), unused, scenario.reward)

    @property
    def perturbations(self) -> list[Perturbation]:
        return [perturbation for stratum in self.strata for perturbation in stratum.perturbations]

    def identity(self) -> list[Any]:
        """The packs' content, which the config does not hold."""
        return [_content(perturbation) for stratum in self.strata[:-1] for perturbation in stratum.perturbations]

    def varied(self, task: Task, condition: Condition, step: int) -> Task:
        """The task's seed picks its stratum, so that all arms get the same tools."""
        left = uniform("stratum", task.id, task.seed)
        stratum = next(stratum for stratum in self.strata if (left := left - stratum.share) < 0)
        reward = None if stratum.reward == self.scenario_reward else stratum.reward
        task = replace(task, tools=(*task.tools, *stratum.added_tools), reward=reward)
        return task.under(() if condition == "clean" else stratum.perturbations, step)


def _of_pack(scenario: Scenario, with_pack: Scenario, share: float, reward: Reward) -> Stratum | None:
    """None if the pack has nothing new for this scenario."""
    own = list(map(_content, scenario.perturbations))
    added = [p for p in with_pack.perturbations_for("perturbed") if _content(p) not in own]
    for perturbation in added:
        alone = scenario.model_copy(update={"perturbations": (*scenario.perturbations, perturbation)})
        if not perturbation.effect or any(offer(tool, alone) != offer(tool, scenario) for tool in scenario.tools):
            lack = "changes a tool's arguments or output schema" if perturbation.effect else "needs a world model"
            cause = f"train.mix: {perturbation.name!r} {lack}; add its pack to the scenario, with perturbations=[PACK]"
            raise InputError.at(perturbation.place(), cause)
    dead_ends = [p for p in added if p.is_permanent and p.execution_chance == 0]
    if any(tool.name == GIVE_UP.name for tool in scenario.tools):
        added = [perturbation for perturbation in added if perturbation not in dead_ends]
    elif dead_ends and reward.give_up is None:
        reward = reward.model_copy(update={"give_up": 0.0})
    needed = builtin_tools(scenario.model_copy(update={"perturbations": tuple(added), "reward": reward}))
    tools = tuple(tool for tool in needed if tool not in builtin_tools(scenario))
    return Stratum(share, tuple(added), reward, tools) if added else None


def _content(perturbation: Perturbation) -> dict[str, Any]:
    return perturbation.model_dump(mode="json", exclude_defaults=True)
