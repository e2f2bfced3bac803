"""The work of `simrl eval`: an agent's tries at the tasks of each condition, in this process."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.markup import escape
from rich.progress import Progress

from simrl.core.console import err
from simrl.core.episode import Episode
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.models.chat import ModelSettings
from simrl.models.opening import open_model
from simrl.rollout.chat_policy import run_chat_agents
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.token_policy import TokenLimits, transformers_policy
from simrl.scenario.tasks import Task

OnEpisode = Callable[[Episode], object]

_FAILURES_IN_A_ROW = 16
_CHECKPOINT_CONTEXT = 32_768
_CHECKPOINT_TURN_TOKENS = 1_024


@dataclass(frozen=True)
class Candidate:
    """What is being evaluated."""

    name: str
    run: Callable[[Sequence[Environment], Sequence[Task], int, OnEpisode], Awaitable[list[Episode]]]


@asynccontextmanager
async def endpoint_candidate(settings: ModelSettings) -> AsyncIterator[Candidate]:
    model = open_model(settings)
    try:
        try:
            name = await model.name()
        except (EnvironmentFailure, RunFailure) as error:
            raise RunFailure(f"the agent: {error}") from None
        yield Candidate(name, partial(run_chat_agents, model))
    finally:
        await model.close()


@asynccontextmanager
async def checkpoint_candidate(
    source: str, device: str, temperature: float | None, max_tokens: int | None, *, lockstep: bool
) -> AsyncIterator[Candidate]:
    from simrl.models.local.policy import read_pretrained

    trained = Path(source, "policy")
    saved = read_pretrained(trained if trained.is_dir() else source)
    model = saved.load(device, "float32" if device == "cpu" else "bfloat16")
    limits = TokenLimits(saved.context(_CHECKPOINT_CONTEXT), max_tokens or _CHECKPOINT_TURN_TOKENS)
    policy = transformers_policy(model, saved.tokenizer, PolicyFormat(saved.tokenizer), limits, temperature or 1.0)

    async def run(
        environments: Sequence[Environment], tasks: Sequence[Task], seed: int, tell: OnEpisode
    ) -> list[Episode]:
        return [
            episode for episode, _ in await policy.run(environments, tasks, seed, lockstep=lockstep, on_episode=tell)
        ]

    yield Candidate(source, run)


async def try_conditions(
    candidate: Candidate,
    spec: EnvironmentSpec,
    conditions: Mapping[str, Sequence[Task]],
    keep: Callable[[str, list[Episode]], object],
    *,
    tries: int,
    seed: int,
    concurrency: int,
) -> None:
    """Hands each condition's episodes to `keep` as it ends, so that a later failure loses none of them."""
    await spec.preflight([task for tasks in conditions.values() for task in tasks])
    async with AsyncExitStack() as stack:
        width = min(concurrency, spec.capacity or concurrency, tries * max(map(len, conditions.values())))
        environments = [await stack.enter_async_context(spec.opened()) for _ in range(width)]
        done: dict[tuple[int, tuple[str, ...]], list[Episode]] = {}
        for name, tasks in conditions.items():
            # With one perturbation or none, two conditions are the same, and are paid for once.
            same = (len(tasks), tuple(perturbation.name for perturbation in tasks[0].perturbations))
            if same not in done:
                repeated = [task for task in tasks for _ in range(tries)]
                with _watching(name, len(repeated)) as on_episode:
                    done[same] = await candidate.run(environments, repeated, seed, on_episode)
            keep(name, done[same])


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
