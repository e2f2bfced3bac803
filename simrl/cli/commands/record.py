import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from simrl.cli.options import (
    AGENT_KEY,
    Env,
    JudgeName,
    JudgeUrls,
    Packs,
    ScenarioArgument,
    Seed,
    TokenBudget,
    Under,
    WorldModelName,
    WorldModelUrls,
    environment_spec,
    model_settings,
)
from simrl.core.calls import to_json
from simrl.core.episode import Episode
from simrl.core.errors import InputError, Place, RunFailure
from simrl.core.traces import read_traces, trace_record
from simrl.envs.factory import EnvironmentSpec
from simrl.models.chat import ModelSettings, open_model
from simrl.rollout.chat_policy import ChatAgent
from simrl.rollout.episode import Agent, run_episode
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent, read_script
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task, make_task


def command(
    scenario: ScenarioArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The traces: JSON Lines, an OpenAI chat an episode.")],
    append: Annotated[bool, typer.Option("--append", help="Add to FILE if it exists.")] = False,
    task_id: Annotated[
        str | None, typer.Option("--task", metavar="ID", help="By default, every task; with --calls, the first.")
    ] = None,
    seed: Seed = 0,
    episodes: Annotated[int, typer.Option(min=1, help="Of each task, with consecutive seeds.")] = 1,
    calls: Annotated[Path | None, typer.Option(metavar="FILE", help="Replay JSON Lines of {name, arguments}.")] = None,
    teacher: Annotated[bool, typer.Option("--teacher", help="Let the scenario's teacher make the calls.")] = False,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help=f"Let a model at this base URL make them. A key is read from {AGENT_KEY}."),
    ] = None,
    agent_name: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the one /models lists.")] = None,
    env: Env = "real",
    world_model: WorldModelUrls = None,
    world_model_name: WorldModelName = None,
    judge: JudgeUrls = None,
    judge_name: JudgeName = None,
    token_budget: TokenBudget = None,
    packs: Packs = None,
    condition: Under = "clean",
) -> None:
    """Save episodes on the real server as traces. By default, the calls are those of the tasks' solutions."""
    loaded = load_scenario(scenario, packs or ())
    ids = [loaded.task(task_id).id] if task_id or calls else [task.id for task in loaded.tasks]
    perturbations = loaded.perturbations_for(condition)
    spec = environment_spec(loaded, env, world_model, world_model_name, judge, judge_name, token_budget=token_budget)
    spec.check(perturbations, ids[0] if len(ids) == 1 else None)
    tasks = [make_task(loaded, id, seed + number).under(perturbations) for number in range(episodes) for id in ids]
    if sum(map(bool, (calls, teacher, agent))) > 1:
        raise InputError("give one of --calls, --teacher and --agent")
    model = model_settings("--agent", agent, agent_name, AGENT_KEY, token_budget=token_budget)
    source = model or _scripted(loaded, tasks, calls, teacher)
    _check_destination(out, append)

    async def run() -> list[Episode]:
        if not isinstance(source, ModelSettings):
            return await _record(spec, tasks, source, out)
        model = open_model(source)
        try:
            return await _record(spec, tasks, lambda task: ChatAgent(model, task, task.seed), out)
        finally:
            await model.close()

    recorded = asyncio.run(run())
    successes = sum(bool(episode.grade and episode.grade.success) for episode in recorded)
    turns = sum(len(episode.turns) for episode in recorded)
    print(f"Wrote to {out}. Episodes: {len(recorded)}, successful: {successes}, turns: {turns}.")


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
    spec: EnvironmentSpec, tasks: list[Task], make_agent: Callable[[Task], Agent], out: Path
) -> list[Episode]:
    """Each episode is saved as it ends, so that a failure later on loses none."""
    recorded: list[Episode] = []
    async with spec.opened() as environment:
        await spec.preflight(tasks)
        for task in tasks:
            episode = await run_episode(environment, make_agent(task), task)
            if episode.failure:
                kept = f"Episodes recorded before it, in {out}: {len(recorded)}."
                raise RunFailure(f"task {task.id!r}, seed {task.seed}: {episode.failure}\n{kept}")
            # A lone surrogate can only be inside a JSON string, where its escape is the right spelling.
            with out.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(to_json(trace_record(episode, task.tools)), file=file)
            recorded.append(episode)
    return recorded
