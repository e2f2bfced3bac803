import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.options import (
    Env,
    Json,
    JudgeName,
    JudgeUrls,
    Packs,
    ScenarioArgument,
    WorldModelName,
    WorldModelUrls,
    environment_spec,
)
from simrl.core.calls import to_json
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, RunFailure
from simrl.core.validation import validate
from simrl.envs.factory import EnvironmentSpec
from simrl.models.chat import ModelSettings
from simrl.rollout.evaluation import conditions
from simrl.scenario.loading import load_scenario
from simrl.scenario.splits import TaskSource

_AGENT_KEY = "SIMRL_AGENT_API_KEY"


def command(
    scenario: ScenarioArgument,
    agent: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help=f"The agent's OpenAI-compatible base URL; repeat it for replicas. A key is read from {_AGENT_KEY}.",
        ),
    ] = None,
    agent_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the one that /models lists.")
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="In place of --agent: a run's folder, a model's folder or a hub name."),
    ] = None,
    device: Annotated[str, typer.Option(help="Where a checkpoint runs, as torch names it.")] = "cpu",
    tasks: Annotated[int, typer.Option(min=1, max=100_000, help="How many tasks to draw.")] = 20,
    tries: Annotated[int, typer.Option("--tries", "-k", min=1, max=1_000, help="At each task: the k of pass@k.")] = 4,
    per_perturbation: Annotated[
        int | None,
        typer.Option(min=0, metavar="TASKS", help="How many to try under each perturbation alone. By default, all."),
    ] = None,
    seed: Annotated[int, typer.Option(help="For the agent's sampling. The tasks and faults stay the same.")] = 0,
    temperature: Annotated[float | None, typer.Option(help="By default the server's, or 1 for a checkpoint.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="For one turn of the agent.")] = None,
    token_budget: Annotated[
        int | None, typer.Option(min=1, help="Stop when the agent, the world model or the judge has spent this many.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many episodes run at once.")] = 16,
    env: Env = "grounded",
    world_model: WorldModelUrls = None,
    world_model_name: WorldModelName = None,
    judge: JudgeUrls = None,
    judge_name: JudgeName = None,
    packs: Packs = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each episode here, as JSON Lines.")] = None,
    as_json: Json = False,
) -> None:
    """Score an agent on a scenario: success, pass@k and pass^k, clean and under each perturbation."""
    from simrl.cli.trial import checkpoint_candidate, endpoint_candidate, try_conditions
    from simrl.cli.trial_report import figures, show

    if bool(agent) == bool(checkpoint) or (agent_name and not agent):
        raise InputError("name one thing to evaluate: --agent URL [--agent-name NAME], or --checkpoint PATH")
    if checkpoint and temperature == 0:
        raise InputError("--temperature: a checkpoint is sampled, so give it one above 0")
    given = {"urls": agent or (), "name": agent_name, "temperature": temperature, "max_tokens": max_tokens}
    key = _AGENT_KEY if os.environ.get(_AGENT_KEY) else None
    settings = _agent_settings(given | {"api_key_env": key, "token_budget": token_budget, "concurrency": concurrency})
    loaded = load_scenario(scenario, packs or ())
    spec = _within(token_budget, environment_spec(loaded, env, world_model, world_model_name, judge, judge_name))
    spec.check(loaded.perturbations)
    source = TaskSource(loaded, tasks)
    planned = conditions(loaded, source.evaluation, tasks if per_perturbation is None else per_perturbation)
    if out:
        _create(out)

    report: dict[str, Any] = {"scenario": loaded.name, "env": env, "simulator": spec.describe()}
    results: dict[str, list[Episode]] = {}

    def keep(condition: str, episodes: list[Episode]) -> None:
        results[condition] = episodes
        if out:
            _append(out, condition, episodes)

    async def evaluate() -> None:
        async with (
            checkpoint_candidate(checkpoint, device, temperature, max_tokens, lockstep=spec.answers_at_once)
            if checkpoint
            else endpoint_candidate(settings)
        ) as candidate:
            report["agent"] = candidate.name
            await try_conditions(candidate, spec, planned, keep, tries=tries, seed=seed, concurrency=concurrency)

    try:
        asyncio.run(evaluate())
    finally:
        # What has been paid for is reported, also when a failure or an interrupt ends the work early.
        if graded := any(episode.grade for episodes in results.values() for episode in episodes):
            distinct = len({task.fingerprint for task in source.evaluation})
            report |= {"evaluated_on": source.evaluated_on, "tasks": tasks, "distinct_tasks": distinct, "tries": tries}
            report |= {"complete": len(results) == len(planned)} | figures(results, tries)
            if as_json:
                print(to_json(report))
            else:
                show(report)
        elif out and not results:
            out.unlink()
    if not graded:
        raise RunFailure(f"no episode could be scored: {results['clean'][0].failure}")


def _agent_settings(given: dict[str, Any]) -> ModelSettings:
    try:
        return validate(ModelSettings, given)
    except InputError as error:
        causes = (problem.cause.replace("urls:", "agent:", 1) for problem in error.problems)
        raise InputError(*(f"--{cause}" for cause in causes)) from None


def _within(token_budget: int | None, spec: EnvironmentSpec) -> EnvironmentSpec:
    world_model, judge = (
        model and model.model_copy(update={"token_budget": token_budget}) for model in (spec.world_model, spec.judge)
    )
    return replace(spec, world_model=world_model, judge=judge)


def _create(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError as error:
        raise InputError.at(
            Place(str(path)), f"cannot create the file: {error.strerror}; choose another --out"
        ) from None


def _append(path: Path, condition: str, episodes: Sequence[Episode]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps({"condition": condition} | asdict(episode)) + "\n" for episode in episodes)
