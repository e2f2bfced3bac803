"""How many tokens a run's world model would read and write, reckoned without asking it."""

import asyncio
from dataclasses import dataclass
from statistics import fmean

from simrl.core.calls import to_json
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.world_model.context import CHARACTERS_A_TOKEN
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.tasks import Task
from simrl.tiny.demonstrations import teach
from simrl.train.plan import Plan

_SAMPLE = 32
_UNKNOWN_TURN = 100, 800
"""Characters in a call and in its reply, where there is no twin to show them."""
_FRAMING = 100
"""Characters of headings and fences around each turn."""


@dataclass(frozen=True)
class Estimate:
    calls: float
    """In an episode."""
    requests: float
    read: float
    written: float
    """Observations only: nothing foretells how long a model thinks."""
    longest: float
    """The last request of an episode, with its reply."""


def simulator_tokens(plan: Plan) -> dict[str, Estimate]:
    """Over the whole run: if episodes are as long as the teacher's or the solutions, and if all reach the limit."""
    config, scenario = plan.config, plan.scenario
    perturbations = scenario.perturbations_for("perturbed" if config.trains_perturbed else "clean")
    tasks = [task.under(perturbations) for task in plan.tasks.training("training", config.seed, 0, _SAMPLE)]
    system = fmean(len(compile_prompt(scenario, task)) for task in tasks)
    usual, call, reply = _usual_episode(plan, tasks)
    episodes = config.train.steps * config.train.groups * config.train.group_size
    episodes += 2 * sum(len(drawn) for (kind, _), drawn in plan.evaluations().items() if kind == plan.training_kind)
    worded = 1.0 if plan.training_kind == "llm" else min(1.0, sum(p.chance for p in perturbations if not p.effect))

    def at(calls: float) -> Estimate:
        requests, turn = episodes * calls * worded, call + reply + _FRAMING
        read, longest = system + call + turn * (calls - 1) / 2, system + turn * calls
        return Estimate(
            calls, requests, *(n / CHARACTERS_A_TOKEN for n in (requests * read, requests * reply, longest))
        )

    return ({"usual": at(usual)} if usual else {}) | {"at the limit": at(fmean(task.limits.calls for task in tasks))}


def _usual_episode(plan: Plan, tasks: list[Task]) -> tuple[float, float, float]:
    """Its calls, or 0 if nothing tells, and the characters in each call and in each reply."""
    solved = [len(task.solution.calls) for task in tasks if task.solution]
    if plan.scenario.has_twin and (solved or plan.scenario.teacher):
        episodes = asyncio.run(teach(EnvironmentSpec(plan.scenario), tasks))
        if turns := [turn for episode in episodes for turn in episode.turns]:
            call = fmean(len(turn.name) + len(to_json(turn.arguments)) for turn in turns)
            return len(turns) / len(episodes), call, fmean(len(turn.observation) for turn in turns)
    return fmean(solved or [0]), *_UNKNOWN_TURN
