import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.eval_profile import ProfileOptions
from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import (
    AGENT_KEY,
    AgentName,
    AgentUrls,
    Env,
    Json,
    ModelOptions,
    Packs,
    model_settings,
)
from simrl.core.calls import json_or_text
from simrl.core.console import err
from simrl.core.draws import digest
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.runs.evaluation_file import Evaluation, Setup, appending
from simrl.train.evaluation import Setting, evaluate


@with_option_groups
def command(
    scenario: Annotated[
        str, typer.Argument(metavar="SCENARIO", help="A path, a name in ./scenarios or bundled, or a folder of them.")
    ],
    *,
    agent: AgentUrls = None,
    agent_name: AgentName = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="In place of --agent: a run's folder, a model's folder or a hub name."),
    ] = None,
    device: Annotated[str, typer.Option(help="Where a checkpoint runs, as torch names it.")] = "cpu",
    cache_gb: Annotated[
        int | None,
        typer.Option(min=1, help="For a checkpoint's keys and values. By default 1, or a third of a GPU's room."),
    ] = None,
    tasks: Annotated[int, typer.Option(min=1, max=100_000, help="How many to draw, in all.")] = 20,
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
    profile: ProfileOptions,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Keep each episode here, as JSON Lines. The same command then resumes, and `simrl report` puts "
            "several such files side by side.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score an agent on a scenario: success, pass@k and pass^k, clean, under each perturbation and at each rate."""
    from simrl.cli.eval_agents import checkpoint_candidate, endpoint_candidate, playing
    from simrl.cli.eval_report import report_on
    from simrl.cli.eval_suite import Suite
    from simrl.train.parts import read_parts

    if bool(agent) == bool(checkpoint) or (agent_name and not agent):
        raise InputError("name one thing to evaluate: --agent URL [--agent-name NAME], or --checkpoint PATH")
    if extra_body and not agent:
        raise InputError("--extra-body adds fields to an endpoint's requests, so it needs --agent URL")
    if cache_gb and agent:
        raise InputError("--cache-gb is for a model in this process, so it needs --checkpoint PATH")
    asking: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens, "concurrency": concurrency}
    asking |= {"extra_body": json_or_text(extra_body or "{}")}
    settings = model_settings("--agent", agent, agent_name, AGENT_KEY, token_budget=models.token_budget, **asking)
    parts = read_parts([scenario], packs or (), None)
    profile.check([part.scenario for part in parts])
    suite = Suite(parts, tasks, models.spec(parts[0].scenario, env))
    for spec in suite.played:
        spec.check(spec.scenario.perturbations)
    planned = suite.conditions(tasks if per_perturbation is None else per_perturbation, profile.fault_rates)
    wanted = {Setting(env, name): [task for task in drawn for _ in range(tries)] for name, drawn in planned.items()}
    if out and profile.report and out.resolve() == profile.report.resolve():
        raise InputError("--out and --report name the same file")

    with ExitStack() as stack:
        saved = stack.enter_context(appending(out)) if out else None
        asyncio.run(suite.preflight(planned))
        lockstep = all(spec.answers_at_once for spec in suite.played)
        opening = (
            endpoint_candidate(settings)
            if settings
            else checkpoint_candidate(
                str(checkpoint), device, temperature, max_tokens, lockstep=lockstep, cache_gb=cache_gb
            )
        )
        name, play = stack.enter_context(playing(opening, suite.played, concurrency, seed, saved))
        setup = Setup(
            scenario=suite.name,
            scenario_fingerprint=suite.fingerprint,
            agent=name,
            sampling=digest(seed, temperature, max_tokens, asking["extra_body"]),
            tries=tries,
            env=env,
            simulator=suite.simulator,
            evaluated_on=suite.evaluated_on,
            unrated=suite.unrated,
        )
        if saved:
            saved.begin(setup)
            if done := sum(len(saved.scored(condition)) for condition in planned):
                err.print(f"Resuming: {out} holds {done:,} scored episodes already.", soft_wrap=True)
        results: dict[str, Sequence[Episode]] = {}
        try:
            for (_, condition), episodes in evaluate(wanted, play):
                results[condition] = episodes
                if saved:  # Those that it shares with an earlier condition have not been written under its name.
                    saved.add(condition, dict(enumerate(episodes)))
        finally:
            # What has been paid for is reported, also when a failure or an interrupt ends the work early.
            if graded := any(episode.grade for episodes in results.values() for episode in episodes):
                distinct = len({(task.scenario, task.fingerprint) for task in suite.tasks})
                sizes = {"scenarios": len(suite.played), "tasks": tasks, "distinct_tasks": distinct}
                about = sizes | {"complete": len(results) == len(planned)}
                misses = report_on(Evaluation(setup, results), about, profile, as_json)
    if not graded:
        raise RunFailure(f"no episode could be scored: {results['clean'][0].failure}")
    if misses:
        raise RunFailure("\n".join(misses))
