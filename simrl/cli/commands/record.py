import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import (
    AGENT_KEY,
    AgentName,
    AgentUrls,
    Env,
    ModelOptions,
    Packs,
    ScenarioArgument,
    Seed,
    Under,
    model_settings,
)
from simrl.core import trace_file
from simrl.core.concurrency import together
from simrl.core.console import progress_bars, say, warn
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.core.text import printable
from simrl.core.trace_file import trace_record
from simrl.envs.backends import real_system
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.models.chat import ModelSettings
from simrl.models.opening import opened_model
from simrl.rollout.chat_policy import ChatAgent
from simrl.rollout.episode import Agent, run_episode
from simrl.rollout.probes import probe_calls, run_probe
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent, read_script
from simrl.scenario.loading import load_scenario
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task, make_task

PROBED_EPISODES = 3
"""Of each task."""


@with_option_groups
def command(
    scenario: ScenarioArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The traces: JSON Lines, an OpenAI chat an episode.")],
    append: Annotated[bool, typer.Option("--append", help="Add to FILE if it exists.")] = False,
    task_id: Annotated[
        str | None, typer.Option("--task", metavar="ID", help="By default, every task; with --calls, the first.")
    ] = None,
    seed: Seed = 0,
    episodes: Annotated[int, typer.Option(min=1, help="Of each task, with consecutive seeds.")] = 1,
    split: Annotated[Split | None, typer.Option(help="Skip the tasks that fall in the other split.")] = None,
    calls: Annotated[Path | None, typer.Option(metavar="FILE", help="Replay JSON Lines of {name, arguments}.")] = None,
    teacher: Annotated[bool, typer.Option("--teacher", help="Let the scenario's teacher make the calls.")] = False,
    agent: AgentUrls = None,
    agent_name: AgentName = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Episodes at once. They are saved as they end.")] = 1,
    probes: Annotated[
        bool | None,
        typer.Option(
            help="Also try the calls repeated, reordered and with wrong values, for `simrl fidelity`. "
            "By default, for solutions on a real system whose state simrl restores."
        ),
    ] = None,
    env: Env = "real",
    packs: Packs = None,
    condition: Under = "clean",
    *,
    models: ModelOptions,
) -> None:
    """Save episodes on the real server as traces. By default, the calls are those of the tasks' solutions."""
    loaded = load_scenario(scenario, packs or ())
    ids = [loaded.task(task_id).id] if task_id or calls else [task.id for task in loaded.tasks]
    perturbations = loaded.perturbations_for(condition)
    spec = models.spec(loaded, env)
    spec.check(perturbations, ids[0] if len(ids) == 1 else None)
    tasks = [make_task(loaded, id, seed + number).under(perturbations) for number in range(episodes) for id in ids]
    if not (tasks := [task for task in tasks if split in (None, task.split)]):
        raise InputError(f"none of these tasks is in the {split} split; raise --episodes, or leave --split out")
    if sum(map(bool, (calls, teacher, agent))) > 1:
        raise InputError("give one of --calls, --teacher and --agent")
    model = model_settings("--agent", agent, agent_name, AGENT_KEY, token_budget=models.token_budget)
    source = model or _scripted(loaded, tasks, calls, teacher)
    if probes is None:
        probes = env == "real" and not (calls or teacher or agent) and real_system(loaded).is_restored
    trace_file.prepare(out, append)

    async def run() -> list[Episode]:
        if not isinstance(source, ModelSettings):
            return await _record(spec, tasks, source, out, concurrency, probes)
        async with opened_model(source) as model:
            return await _record(spec, tasks, lambda task: ChatAgent(model, task, task.seed), out, concurrency, probes)

    recorded = asyncio.run(run())
    successes = sum(bool(episode.grade and episode.grade.success) for episode in recorded)
    turns = sum(len(episode.turns) for episode in recorded)
    say(f"Wrote to {out}. Episodes: {len(recorded)}, successful: {successes}, turns: {turns}.")
    if probes:
        say(f"Up to {PROBED_EPISODES} episodes of each task also hold repeated, reordered and wrong calls.")


def _scripted(scenario: Scenario, tasks: list[Task], calls: Path | None, teacher: bool) -> Callable[[Task], Agent]:
    if calls:
        script = read_script(calls, is_conversation=any(task.user for task in tasks))
        return lambda task: ScriptedAgent(script)
    if teacher:
        if (code := scenario.teacher) is None:
            raise InputError.at(scenario.place(), f"scenario {scenario.name!r} has no teacher")
        return lambda task: TeacherAgent(code, task)
    for task in tasks:
        if task.solution is None:
            cause = f"task {task.id!r} has no solution to record; write one, or give --calls, --teacher or --agent"
            raise InputError.at(scenario.task(task.id).place(), cause)
    return lambda task: ScriptedAgent(task.solution or Script())


async def _record(
    spec: EnvironmentSpec,
    tasks: list[Task],
    make_agent: Callable[[Task], Agent],
    out: Path,
    concurrency: int,
    probing: bool,
) -> list[Episode]:
    """Each episode is saved as it ends, so that a failure later on loses none."""
    recorded: list[Episode] = []
    waiting, probed = iter(tasks), Counter[str]()

    def stop(cause: str) -> RunFailure:
        return RunFailure(f"{cause}\nEpisodes recorded before it, in {out}: {len(recorded)}.")

    async def work(environment: Environment) -> None:
        for task in waiting:
            probed[task.id] += 1
            is_probed = probing and probed[task.id] <= PROBED_EPISODES
            episode = await run_episode(environment, make_agent(task), task)
            if episode.failure:
                raise stop(f"task {episode.task!r}, seed {episode.seed}: {episode.failure}")
            # With the task and the seed, these give back each fault, and so what a world model would be told of it.
            record = trace_record(episode, task.tools) | {"perturbations": [p.name for p in task.perturbations]}
            if is_probed:
                record["probes"] = await _probes(spec.scenario, environment, task, episode)
            try:
                trace_file.add(out, record)
            except OSError as error:
                raise stop(f"cannot write {out}: {error.strerror}. Go on with --append and a later --seed.") from None
            recorded.append(episode)
            bars.advance(bar)

    async with AsyncExitStack() as stack:
        width = min(concurrency, len(tasks), spec.capacity or concurrency)
        environments = [await stack.enter_async_context(spec.opened()) for _ in range(width)]
        await spec.preflight(tasks)
        with progress_bars() as bars:
            bar = bars.add_task("recording", total=len(tasks))
            await together(map(work, environments))
    return recorded


async def _probes(scenario: Scenario, environment: Environment, task: Task, episode: Episode) -> list[dict[str, Any]]:
    records = []
    for name, calls in probe_calls(scenario, episode.turns).items():
        probe = await run_probe(environment, task, calls)
        if probe.failure:
            warn(printable(f"task {task.id!r}, seed {task.seed}: the {name} calls ended early: {probe.failure}"))
        records.append({"name": name, "messages": trace_record(probe, ())["messages"]})
    return records
