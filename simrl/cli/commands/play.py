import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Env, Json, ModelOptions, Packs, ScenarioArgument, Seed, TaskId, Under
from simrl.cli.person import Person, show_message, show_result, show_task, show_turn
from simrl.core.calls import to_json
from simrl.core.console import err, out, say
from simrl.core.episode import Episode, Turn
from simrl.core.errors import RunFailure
from simrl.core.text import printable_line
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import ScriptedAgent, read_script
from simrl.scenario.loading import load_scenario
from simrl.scenario.tasks import make_task

_TURN_KEYS = ("name", "arguments", "observation", "is_error", "executed", "perturbations", "truth")


@with_option_groups
def command(
    scenario: ScenarioArgument,
    *,
    task_id: TaskId = None,
    seed: Seed = 0,
    episodes: Annotated[int, typer.Option(min=1, help="Play this many, with consecutive seeds.")] = 1,
    env: Env = "grounded",
    models: ModelOptions,
    calls: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Replay JSON Lines of {name, arguments} and {answer}; else you type them."),
    ] = None,
    packs: Packs = None,
    condition: Under = "perturbed",
    as_json: Json = False,
) -> None:
    """Take the policy's seat: type calls, or replay them from a file."""
    loaded = load_scenario(scenario, packs or ())
    perturbations = loaded.perturbations_for(condition)
    script = read_script(calls, is_conversation=bool(make_task(loaded, task_id, seed).user)) if calls else None
    spec = models.spec(loaded, env)
    spec.check(perturbations, loaded.task(task_id).id)
    console = err if as_json else out

    async def play() -> None:
        async with spec.opened() as environment:
            with suppress(RunFailure):  # A server that is down fails each episode, which says so.
                await spec.preflight([make_task(loaded, task_id, seed).under(perturbations)])
            for episode_seed in range(seed, seed + episodes):
                task = make_task(loaded, task_id, episode_seed).under(perturbations)
                agent = ScriptedAgent(script) if script else Person(task, console)
                episode = await run_episode(environment, agent, task)
                if as_json:
                    say(to_json(_record(episode)))
                    continue
                if script:
                    show_task(task, console)
                    for event in episode.events:
                        if isinstance(event, Turn):
                            console.print(printable_line(f"> {event.name} {to_json(event.arguments)}"), soft_wrap=True)
                            show_turn(event, console)
                        elif event.role != "system":
                            show_message(event, console)
                show_result(episode, console)

    asyncio.run(play())


def _record(episode: Episode) -> dict[str, Any]:
    grade = episode.grade
    return {
        "task": episode.task,
        "seed": episode.seed,
        "status": episode.status,
        "reward": episode.reward,
        "success": grade and grade.success,
        "gave_up": grade and grade.gave_up,
        "false_success": grade and grade.false_success,
        "repeated_writes": grade and grade.repeated_writes,
        "model_derived": grade and grade.model_derived,
        "failed_checks": grade.failed_checks if grade else [],
        "reasons": grade.reasons if grade else [],
        "failure": episode.failure,
        "turns": [{key: getattr(turn, key) for key in _TURN_KEYS} for turn in episode.turns],
        "messages": [{"role": each.role, "text": each.text, "after": each.after} for each in episode.messages],
        "answer": episode.answer,
    }
