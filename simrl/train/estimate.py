"""How many tokens a run's world model would read and write."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean

from simrl.core.calls import Call, to_json
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.world_model.context import CHARACTERS_A_TOKEN
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task
from simrl.tiny.demonstrations import Ungraded, demonstrations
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
    """Observations only; `thought_tokens` says what each request adds."""
    longest: float
    """The last request of an episode, with its reply."""


def simulator_tokens(plan: Plan) -> dict[str, Estimate]:
    """Over the whole run: if episodes are as long as the demonstrations, and if all reach the limit."""
    mixture, train = plan.mixture, plan.config.train
    # A large mixture's sample stands for all of it, and any sample for the scenarios that are held out.
    total = sum(mixture.shares[name] for name in mixture.sample)
    shares = {name: mixture.shares[name] / total for name in mixture.sample}
    scored = (tasks for (kind, _), tasks in plan.evaluations().items() if kind == plan.training_kind)
    tested = Counter(task.scenario for tasks in scored for task in tasks)
    played = train.sampled_episodes + train.most_guides
    with_generated = train.groups * min(train.steps, train.warm_up_steps) if train.generated.warm_up_only else played
    shared = played - with_generated * train.generated.share
    shared += 2 * sum(n for name, n in tested.items() if name not in shares)
    parts = {name: _of_scenario(plan, name, shared * share + 2 * tested[name]) for name, share in shares.items()}
    return {
        case: Estimate(
            sum(shares[name] * part[case].calls for name, part in parts.items()),
            sum(part[case].requests for part in parts.values()),
            sum(part[case].read for part in parts.values()),
            sum(part[case].written for part in parts.values()),
            max(part[case].longest for part in parts.values()),
        )
        for case in ("typical", "at the limit")
        if all(case in part for part in parts.values())
    }


async def thought_tokens(plan: Plan, task: Task) -> float | None:
    """What a served world model writes for each reply beyond the reply itself, measured on one episode."""
    agent = ScriptedAgent(task.solution or Script((Call(task.tools[0].name, {}),)))
    async with replace(plan.specs[plan.training_kind][task.scenario], kind="llm").opened() as environment:
        episode = await run_episode(Ungraded(environment), agent, task.under(()).without_user_model())
    if episode.failure or not (requests := episode.counts.get("simulator_requests")):
        return None
    reply = fmean(len(turn.observation) for turn in episode.turns) / CHARACTERS_A_TOKEN
    return max(0, episode.counts.get("simulator_completion_tokens", 0) / requests - reply)


def _of_scenario(plan: Plan, name: str, episodes: float) -> dict[str, Estimate]:
    config, part = plan.config, plan.mixture.parts[name]
    perturbations = part.scenario.perturbations_for(plan.training_condition)
    tasks = [task.under(perturbations) for task in part.tasks.training("training", config.seed, 0, _SAMPLE)]
    system = fmean(len(compile_prompt(part.scenario, task)) for task in tasks)
    typical, call, reply = _typical_episode(part.scenario, tasks)
    worded = 1.0 if plan.training_kind == "llm" else min(1.0, sum(p.chance for p in perturbations if not p.effect))

    def at(calls: float) -> Estimate:
        requests, turn = episodes * calls * worded, call + reply + _FRAMING
        read, longest = system + call + turn * (calls - 1) / 2, system + turn * calls
        return Estimate(
            calls, requests, *(n / CHARACTERS_A_TOKEN for n in (requests * read, requests * reply, longest))
        )

    return ({"typical": at(typical)} if typical else {}) | {
        "at the limit": at(fmean(task.limits.calls for task in tasks))
    }


def _typical_episode(scenario: Scenario, tasks: list[Task]) -> tuple[float, float, float]:
    """Its calls, or 0 if nothing tells, and the characters in each call and in each reply."""
    solved = [len(task.solution.calls) for task in tasks if task.solution]
    if scenario.has_twin and (solved or scenario.teacher):
        episodes = asyncio.run(demonstrations(EnvironmentSpec(scenario), tasks))
        if turns := [turn for episode in episodes for turn in episode.turns]:
            call = fmean(len(turn.name) + len(to_json(turn.arguments)) for turn in turns)
            return len(turns) / len(episodes), call, fmean(len(turn.observation) for turn in turns)
    return fmean(solved or [0]), *_UNKNOWN_TURN
