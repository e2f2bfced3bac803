import asyncio
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import (
    AGENT_KEY,
    AgentName,
    AgentUrls,
    Env,
    Json,
    ModelOptions,
    Packs,
    ScenarioArgument,
    model_settings,
)
from simrl.core.calls import json_or_text, to_json
from simrl.core.console import say
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, RunFailure
from simrl.scenario.loading import load_scenario
from simrl.scenario.splits import TaskSource
from simrl.train.evaluation import Setting, conditions, evaluate


@with_option_groups
def command(
    scenario: ScenarioArgument,
    *,
    agent: AgentUrls = None,
    agent_name: AgentName = None,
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
    temperature: Annotated[float | None, typer.Option(help="By default the server's or the run's, or else 1.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="For one turn of the agent.")] = None,
    extra_body: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="""Further fields of each request to --agent: '{"top_p": 0.9}'."""),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many episodes run at once.")] = 16,
    env: Env = "grounded",
    models: ModelOptions,
    packs: Packs = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each episode here, as JSON Lines.")] = None,
    as_json: Json = False,
) -> None:
    """Score an agent on a scenario: success, pass@k and pass^k, clean and under each perturbation."""
    from simrl.cli.eval_agents import checkpoint_candidate, endpoint_candidate, playing
    from simrl.cli.eval_report import metrics, show

    if bool(agent) == bool(checkpoint) or (agent_name and not agent):
        raise InputError("name one thing to evaluate: --agent URL [--agent-name NAME], or --checkpoint PATH")
    if extra_body and not agent:
        raise InputError("--extra-body adds fields to an endpoint's requests, so it needs --agent URL")
    asking: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens, "concurrency": concurrency}
    asking |= {"extra_body": json_or_text(extra_body or "{}")}
    settings = model_settings("--agent", agent, agent_name, AGENT_KEY, token_budget=models.token_budget, **asking)
    loaded = load_scenario(scenario, packs or ())
    spec = models.spec(loaded, env)
    spec.check(loaded.perturbations)
    source = TaskSource(loaded, tasks)
    planned = conditions(loaded, source.evaluation, tasks if per_perturbation is None else per_perturbation)
    if out:
        _create(out)

    report: dict[str, Any] = {"scenario": loaded.name, "env": env, "simulator": spec.describe()}
    results: dict[str, Sequence[Episode]] = {}
    wanted = {Setting(env, name): [task for task in drawn for _ in range(tries)] for name, drawn in planned.items()}
    opening = (
        endpoint_candidate(settings)
        if settings
        else checkpoint_candidate(str(checkpoint), device, temperature, max_tokens, lockstep=spec.answers_at_once)
    )
    try:
        asyncio.run(spec.preflight(task for drawn in planned.values() for task in drawn))
        with playing(opening, spec, concurrency, seed) as (report["agent"], play):
            for (_, condition), episodes in evaluate(wanted, play):
                results[condition] = episodes
                if out:
                    _append(out, condition, episodes)
    finally:
        # What has been paid for is reported, also when a failure or an interrupt ends the work early.
        if graded := any(episode.grade for episodes in results.values() for episode in episodes):
            distinct = len({task.fingerprint for task in source.evaluation})
            report |= {"evaluated_on": source.evaluated_on, "tasks": tasks, "distinct_tasks": distinct, "tries": tries}
            report |= {"complete": len(results) == len(planned)} | metrics(results, tries)
            if as_json:
                say(to_json(report))
            else:
                show(report)
        elif out and not results:
            out.unlink()
    if not graded:
        raise RunFailure(f"no episode could be scored: {results['clean'][0].failure}")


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
