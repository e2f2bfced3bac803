"""The learner as the driver sees it: a Ray actor, so that the driver itself never loads torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from simrl.core.console import err
from simrl.core.errors import InputError, RunFailure
from simrl.learn.config import RunConfig

_MOST_THREADS = 16
_PLACEMENT_TIMEOUT_S = 120


class Learner:
    """The actor. Its methods are those of `LocalLearner`."""

    def open(self, *arguments: Any) -> None:
        from simrl.learn.local import LocalLearner

        self._learner = LocalLearner(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        import torch

        try:
            return getattr(self._learner, method)(*arguments)
        except torch.OutOfMemoryError:
            raise RunFailure(
                "the learner ran out of memory; lower pool.episodes (sampling) or learner.micro_batch_tokens "
                "(the update), and the same run_dir resumes"
            ) from None

    def stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        yield from self.call(method, *arguments)


@dataclass(frozen=True)
class LearnerHandle:
    actor: Any
    opening: Any

    def call(self, method: str, *arguments: Any) -> Any:
        _result(self.opening)
        return _result(self.actor.call.remote(method, *arguments))

    def stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        _result(self.opening)
        return map(_result, self.actor.stream.remote(method, *arguments))


@contextmanager
def learner_actor(config: RunConfig, taken_gpus: int) -> Iterator[LearnerHandle]:
    is_tiny, device = config.policy.model is None, config.learner.device
    # Not `available_resources`, which may still count the learner of the run before.
    has_gpu = ray.cluster_resources().get("GPU", 0) - taken_gpus >= 1
    if device == "auto":
        device = "cuda" if has_gpu and not is_tiny else "cpu"
    elif device == "cuda" and not has_gpu:
        raise InputError("learner.device=cuda, but Ray has no GPU besides those of the models that the run launches")
    # Ray gives an actor as many threads as CPUs.
    most_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    cpus = min(1 if is_tiny or device == "cuda" else _MOST_THREADS, most_cpus)
    actor = ray.remote(Learner).options(num_cpus=cpus, num_gpus=int(device == "cuda")).remote()
    try:
        if not ray.wait([actor.__ray_ready__.remote()], timeout=_PLACEMENT_TIMEOUT_S)[0]:
            wanted = f"{cpus:g} free CPUs{' and a free GPU' if device == 'cuda' else ''}"
            raise RunFailure(f"no node had {wanted} for the learner within {_PLACEMENT_TIMEOUT_S} s; see `ray status`")
        # It loads torch while the driver goes on, and runs calls in order.
        opening = actor.open.remote(config.policy, config.learner, config.seed, config.pool.episodes, device)
        if not is_tiny:
            err.print(f"The learner runs on {'a GPU' if device == 'cuda' else f'{cpus:g} CPUs'}.")
        yield LearnerHandle(actor, opening)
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
