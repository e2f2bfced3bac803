import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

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
from simrl.core.calls import to_json
from simrl.core.console import progress_bars, say
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, RunFailure
from simrl.core.traces import read_traces, trace_record
from simrl.envs.factory import EnvironmentSpec
from simrl.models.chat import ModelSettings
from simrl.models.opening import open_model
from simrl.rollout.chat_policy import ChatAgent
from simrl.rollout.concurrent import run_episodes
from simrl.rollout.episode import Agent
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent, read_script
from simrl.scenario.loading import load_scenario
from simrl.scenario.perturbation import Split
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task, make_task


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
    _check_destination(out, append)

    async def run() -> list[Episode]:
        if not isinstance(source, ModelSettings):
            return await _record(spec, tasks, source, out, concurrency)
        model = open_model(source)
        try:
            return await _record(spec, tasks, lambda task: ChatAgent(model, task, task.seed), out, concurrency)
        finally:
            await model.close()

    recorded = asyncio.run(run())
    successes = sum(bool(episode.grade and episode.grade.success) for episode in recorded)
    turns = sum(len(episode.turns) for episode in recorded)
    say(f"Wrote to {out}. Episodes: {len(recorded)}, successful: {successes}, turns: {turns}.")


def _scripted(scenario: Scenario, tasks: list[Task], calls: Path | None, teacher: bool) -> Callable[[Task], Agent]:
    if calls:
        script = read_script(calls)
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


def _check_destination(out: Path, append: bool) -> None:
    """Before any call is made: a real one cannot be taken back."""
    last_line_is_open = False
    if out.is_file() and out.stat().st_size:
        if not append:
            raise InputError.at(Place(str(out)), "this file exists; name another, or add to it with --append")
        read_traces(out)
        last_line_is_open = not out.read_bytes().endswith(b"\n")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("a") as file:
            file.write("\n" if last_line_is_open else "")
    except OSError as error:
        raise InputError.at(Place(str(out)), f"cannot write the file: {error.strerror}") from None


async def _record(
    spec: EnvironmentSpec, tasks: list[Task], make_agent: Callable[[Task], Agent], out: Path, concurrency: int
) -> list[Episode]:
    """Each episode is saved as it ends, so that a failure later on loses none."""
    recorded: list[Episode] = []
    drawn = {(task.id, task.seed): task for task in tasks}

    def save(episode: Episode) -> None:
        if episode.failure:
            kept = f"Episodes recorded before it, in {out}: {len(recorded)}."
            raise RunFailure(f"task {episode.task!r}, seed {episode.seed}: {episode.failure}\n{kept}")
        task = drawn[episode.task, episode.seed]
        # With the task and the seed, these give back each fault, and so what a world model would be told of it.
        record = trace_record(episode, task.tools) | {"perturbations": [p.name for p in task.perturbations]}
        # A lone surrogate can only be inside a JSON string, where its escape is the right spelling.
        with out.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(to_json(record), file=file)
        recorded.append(episode)
        bars.advance(bar)

    async with AsyncExitStack() as stack:
        width = min(concurrency, len(tasks), spec.capacity or concurrency)
        environments = [await stack.enter_async_context(spec.opened()) for _ in range(width)]
        await spec.preflight(tasks)
        with progress_bars() as bars:
            bar = bars.add_task("recording", total=len(tasks))
            await run_episodes(environments, tasks, lambda _, task: make_agent(task), on_episode=save)
    return recorded
