import asyncio
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Annotated

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Env, ModelOptions, Packs, ScenarioArgument, Seed, Under
from simrl.cli.person import injected, show_result, show_task
from simrl.core.console import err, say
from simrl.core.episode import Episode, Turn
from simrl.core.errors import InputError, RunFailure
from simrl.core.text import printable_line
from simrl.envs.factory import EnvironmentSpec
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Condition
from simrl.scenario.tasks import Task, make_task


@dataclass(frozen=True)
class OpenEnvOptions:
    openenv: Annotated[bool, typer.Option("--openenv", help="Speak OpenEnv's protocol, to many sessions.")] = False
    host: Annotated[str, typer.Option(help="With --openenv. Whoever can reach it can make calls.")] = "127.0.0.1"
    port: Annotated[int, typer.Option(min=0, max=65535, help="With --openenv. 0 takes a free one.")] = 8000
    max_sessions: Annotated[int, typer.Option(min=1, help="With --openenv: how many may be open at once.")] = 64
    idle_timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="A session idle for so long gives way on a full server.")
    ] = 600


@with_option_groups
def command(
    scenario: ScenarioArgument,
    *,
    task_id: Annotated[
        str | None, typer.Option("--task", metavar="ID", help="By default the first task; with --openenv, all.")
    ] = None,
    seed: Seed = 0,
    env: Env = "grounded",
    models: ModelOptions,
    packs: Packs = None,
    condition: Under = "perturbed",
    server: OpenEnvOptions,
) -> None:
    """Serve the scenario, faults included: one episode to an MCP client on stdio, or many to trainers on OpenEnv."""
    if not server.openenv and server != OpenEnvOptions():
        raise InputError("--host, --port, --max-sessions and --idle-timeout need --openenv; MCP is served on stdio")
    with redirect_stdout(sys.stderr):  # A scenario's Python may print, and standard output is the client's.
        loaded = load_scenario(scenario, packs or ())
        task = make_task(loaded, task_id, seed).under(loaded.perturbations_for(condition))
        spec = models.spec(loaded, env)
        spec.check(task.perturbations, task_id if server.openenv else task.id)
    if server.openenv:
        asyncio.run(_serve_openenv(spec, task, task_id, condition, server))
    else:
        _serve_mcp(spec, task)


async def _serve_openenv(
    spec: EnvironmentSpec, first: Task, task_id: str | None, condition: Condition, options: OpenEnvOptions
) -> None:
    from simrl.rollout.openenv.server import listening
    from simrl.rollout.openenv.session import Session, Tasks
    from simrl.rollout.openenv.sessions import Sessions

    if not options.host.strip():
        raise InputError("--host is empty; name an address, or 0.0.0.0 for all of this machine's")
    await spec.preflight([first])
    tasks = Tasks(spec, condition, task_id, first.seed)
    most = min(options.max_sessions, spec.capacity or options.max_sessions)
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    sessions = Sessions(lambda: Session(spec, tasks), most, options.idle_timeout)
    async with listening(spec.scenario, sessions, options.host, options.port) as url:
        say(url)
        err.print(
            printable_line(f"Serving {spec.scenario.name} to at most {most} sessions; {spec.describe()}"),
            soft_wrap=True,
        )
        await stopped.wait()


def _serve_mcp(spec: EnvironmentSpec, task: Task) -> None:
    from simrl.rollout.serving import serve

    async def run() -> Episode:
        async with spec.opened() as environment:
            await spec.preflight([task])
            show_task(task, err)
            return await serve(spec.scenario.name, environment, task, _log)

    # The SDK reads standard input on a thread that cannot be interrupted, so Ctrl-C would wait for a line.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        episode = asyncio.run(run())
    finally:
        signal.signal(signal.SIGINT, previous)
    if episode.failure:
        raise RunFailure(f"The environment failed: {episode.failure}")
    show_result(episode, err)


def _log(turn: Turn) -> None:
    """Tell whoever reads the server's log which replies were injected."""
    if turn.perturbations:
        err.print(printable_line(f"{turn.name}: {injected(turn)}"), soft_wrap=True)
