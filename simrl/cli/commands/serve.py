import asyncio
import signal
import sys
from contextlib import redirect_stdout

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Env, ModelOptions, Packs, ScenarioArgument, Seed, TaskId, Under
from simrl.cli.person import injected, show_result, show_task
from simrl.core.console import err
from simrl.core.episode import Episode, Turn
from simrl.core.errors import RunFailure
from simrl.core.text import printable_line
from simrl.scenario.loading import load_scenario
from simrl.scenario.tasks import make_task


@with_option_groups
def command(
    scenario: ScenarioArgument,
    *,
    task_id: TaskId = None,
    seed: Seed = 0,
    env: Env = "grounded",
    models: ModelOptions,
    packs: Packs = None,
    condition: Under = "perturbed",
) -> None:
    """Be an MCP server on stdio: one episode of the scenario, faults included, for any MCP client."""
    from simrl.rollout.serving import serve

    with redirect_stdout(sys.stderr):  # A scenario's Python may print, and standard output is the client's.
        loaded = load_scenario(scenario, packs or ())
        task = make_task(loaded, task_id, seed).under(loaded.perturbations_for(condition))
        spec = models.spec(loaded, env)
        spec.check(task.perturbations, task.id)

    async def run() -> Episode:
        async with spec.opened() as environment:
            await spec.preflight([task])
            show_task(task, err)
            return await serve(loaded.name, environment, task, _log)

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
