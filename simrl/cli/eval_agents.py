"""The agent that `simrl eval` scores, an endpoint or a checkpoint, and its environments in this process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.markup import escape
from rich.progress import Progress

from simrl.cli.eval_suite import AnyScenario
from simrl.core.console import err
from simrl.core.episode import Episode
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.learn.settings import PolicySettings
from simrl.models.chat import ModelSettings
from simrl.models.opening import opened_model
from simrl.rollout.chat_policy import run_chat_agents
from simrl.rollout.recall import Recall
from simrl.rollout.token_policy import local_policy
from simrl.runs.evaluation_file import EvaluationFile
from simrl.runs.store import FILE_NAME, RunStore
from simrl.scenario.tasks import Task
from simrl.train.evaluation import Play, Setting

OnEpisode = Callable[[Episode], object]

_FAILURES_IN_A_ROW = 16
_ROUNDS_BETWEEN_SAVES = 4
"""Fewer would lose less to an interrupt, but leave the agent idle more while a part's slowest episode ends."""
_CONTEXT = 32_768
"""For a checkpoint that no run trained."""


@dataclass(frozen=True)
class Candidate:
    """What is being evaluated."""

    name: str
    run: Callable[[Sequence[Environment], Sequence[Task], int, OnEpisode, Sequence[int]], Awaitable[list[Episode]]]
    """Takes the environments, the tasks, the seed, what hears of each episode, and the tasks' positions."""


@asynccontextmanager
async def endpoint_candidate(settings: ModelSettings) -> AsyncIterator[Candidate]:
    async with opened_model(settings) as model:
        try:
            name = await model.name()
        except (EnvironmentFailure, RunFailure) as error:
            raise RunFailure(f"the agent: {error}") from None
        yield Candidate(name, partial(run_chat_agents, model))


@asynccontextmanager
async def checkpoint_candidate(
    source: str,
    device: str,
    temperature: float | None,
    max_tokens: int | None,
    *,
    lockstep: bool,
    cache_gb: int | None = None,
) -> AsyncIterator[Candidate]:
    """A run's policy is sampled as in the run's evaluations, unless these say otherwise."""
    from simrl.learn.start import Start
    from simrl.models.local.local_model import LocalModel
    from simrl.models.local.policy import fastest_dtype

    trained = Path(source, "policy")
    plain: dict[str, Any] = {"temperature": 1.0, "context": _CONTEXT, "turn_tokens": None, "template": {}}
    settings = _settings_of_run(trained if trained.is_dir() else Path(source))
    settings = settings or PolicySettings.model_construct(model=source, dtype="float32", **plain)
    settings = settings.model_copy(update={"turn_tokens": max_tokens or settings.turn_tokens})
    start = Start.of(str(trained) if trained.is_dir() else source, settings)
    dtype = fastest_dtype(device)
    if device == "cpu":  # A run that asked for bfloat16 by name was probably trained on a GPU.
        dtype = settings.dtype_given(dtype) if settings.dtype == "auto" else "float32"
    model = LocalModel(start.load(device, dtype), cache_gb)
    if settings.model:
        err.print(model.method, soft_wrap=True)
    temperature = settings.scoring_temperature if temperature is None else temperature
    policy = local_policy(model, start.chat, start.limits, temperature, Recall())

    async def run(
        environments: Sequence[Environment], tasks: Sequence[Task], seed: int, tell: OnEpisode, at: Sequence[int]
    ) -> list[Episode]:
        rollouts = await policy.run(environments, tasks, seed, lockstep=lockstep, on_episode=tell, positions=at)
        return [episode for episode, _ in rollouts]

    yield Candidate(source, run)


@contextmanager
def playing(
    opening: AbstractAsyncContextManager[Candidate],
    specs: Sequence[EnvironmentSpec],
    concurrency: int,
    seed: int,
    saved: EvaluationFile | None = None,
) -> Iterator[tuple[str, Play]]:
    """The agent's name, and what plays tasks with it. Its environments stay open for the length of the block."""
    stack, by_name = AsyncExitStack(), {spec.scenario.name: spec for spec in specs}
    most = min(concurrency, *(spec.capacity or concurrency for spec in specs))

    async def play(setting: Setting, tasks: Sequence[Task]) -> list[Episode]:
        done = saved.scored(setting.condition) if saved else {}
        left = [position for position in range(len(tasks)) if position not in done]
        while len(environments) < min(most, len(left)):
            environments.append(AnyScenario(by_name))
            stack.push_async_callback(environments[-1].close)
        size = _ROUNDS_BETWEEN_SAVES * concurrency if saved else len(tasks)
        with _watching(setting.condition, len(left)) as on_episode:
            for part in (_by_tools(left[start : start + size], tasks) for start in range(0, len(left), size)):
                episodes = await candidate.run(environments, [tasks[at] for at in part], seed, on_episode, part)
                done |= (played := dict(zip(part, episodes, strict=True)))
                if saved:
                    saved.add(setting.condition, dict(sorted(played.items())))
        return [done[position] for position in range(len(tasks))]

    with asyncio.Runner() as runner:
        try:
            candidate = runner.run(stack.enter_async_context(opening))
            environments: list[Environment] = []
            yield candidate.name, lambda setting, tasks: runner.run(play(setting, tasks))
        finally:
            runner.run(stack.aclose())


def _by_tools(positions: Sequence[int], tasks: Sequence[Task]) -> list[int]:
    """Tasks that offer the same tools are played together, while the prefix of their prompts is cached."""
    together = defaultdict[tuple[str, ...], list[int]](list)
    for position in positions:
        together[tasks[position].scenario, *(tool.name for tool in tasks[position].tools)].append(position)
    return [position for same in together.values() for position in same]


def _settings_of_run(policy: Path) -> PolicySettings | None:
    run = policy.resolve().parent
    config = RunStore(run).facts().get("config") if policy.is_dir() and (run / FILE_NAME).is_file() else None
    return PolicySettings.model_validate(config["policy"]) if config else None


@contextmanager
def _watching(condition: str, total: int) -> Iterator[OnEpisode]:
    """Shows progress, and stops when nothing but failures comes in."""
    failures = 0

    def on_episode(episode: Episode) -> None:
        nonlocal failures
        progress.advance(bar)
        failures = failures + 1 if episode.failure else 0
        if failures == _FAILURES_IN_A_ROW:
            raise RunFailure(f"{failures} episodes in a row failed under {condition}; the last: {episode.failure}")

    with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
        bar = progress.add_task(escape(condition), total=total)
        yield on_episode
