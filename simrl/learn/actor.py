"""The learner as the driver sees it: a Ray actor, so that the driver itself never loads torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from simrl.core.errors import InputError, RunFailure
from simrl.learn.config import RunConfig

_MOST_THREADS = 16


class Learner:
    """The actor. Its methods are those of `LocalLearner`."""

    def __init__(self, *arguments: Any) -> None:
        from simrl.learn.local import LocalLearner

        self._learner = LocalLearner(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._learner, method)(*arguments)

    def stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        yield from self.call(method, *arguments)


@dataclass(frozen=True)
class LearnerHandle:
    actor: Any

    def call(self, method: str, *arguments: Any) -> Any:
        return _result(self.actor.call.remote(method, *arguments))

    def stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        return map(_result, self.actor.stream.remote(method, *arguments))


@contextmanager
def learner_actor(config: RunConfig) -> Iterator[LearnerHandle]:
    is_tiny, device = config.policy.model is None, config.learner.device
    has_gpu = ray.available_resources().get("GPU", 0) >= 1
    if device == "auto":
        device = "cuda" if has_gpu and not is_tiny else "cpu"
    elif device == "cuda" and not has_gpu:
        raise InputError("learner.device=cuda, but Ray has no free GPU")
    # Ray gives an actor as many threads as CPUs.
    most_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    cpus = min(1 if is_tiny or device == "cuda" else _MOST_THREADS, most_cpus)
    actor = (
        ray.remote(Learner)
        .options(num_cpus=cpus, num_gpus=int(device == "cuda"))
        .remote(config.policy, config.learner, config.seed, config.pool.episodes, device)
    )
    try:
        yield LearnerHandle(actor)
    finally:
        ray.kill(actor)


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunFailure | OSError):
            raise error.cause from None
        raise
    except (
        ray.exceptions.RayActorError,
        ray.exceptions.ActorUnschedulableError,
        ray.exceptions.OutOfMemoryError,
    ) as error:
        raise RunFailure(f"the learner died; the same command resumes the run.\n{error}") from None
