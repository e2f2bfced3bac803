"""The learner as the driver sees it: a Ray actor, which can be started again if it dies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import ray

from simrl.core.console import err
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.learn.protocol import Group, GroupRequest, Learner, LearnerSpec
from simrl.learn.verl.gpus import TIMEOUT_S, gpus_held, release_gpus
from simrl.rollout.actors import Actor, Pending, on_node
from simrl.rollout.pool import SimulatorPool
from simrl.scenario.tasks import Task

R = TypeVar("R")

_MOST_THREADS = 16
_DEATHS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError)
_OUT_OF_MEMORY = {
    "local": "pool.episodes (sampling) or learner.micro_batch_tokens (the update)",
    "verl": "learner.micro_batch_tokens (docs/clusters.md has what helps once that is as low as it goes)",
}


class LearnerLost(RunFailure):
    """The learner, or a process of verl's, died. Another can go on from the last checkpoint."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(str(error).strip().rpartition("\n")[2].partition(". ")[0])


class LearnerHost:
    """The actor."""

    def open(self, spec: LearnerSpec, device: str) -> None:
        self._kind = spec.learner.kind
        if self._kind == "verl":
            from simrl.learn.verl.learner import VerlLearner

            self._learner: Learner = VerlLearner(spec)
        else:
            from simrl.learn.local import LocalLearner

            self._learner = LocalLearner(spec, device)

    def sees(self, path: Path) -> bool:
        return path.exists()

    def run(self, job: Callable[[], Iterator[int]]) -> Iterator[int]:
        yield from job()

    def apply(self, work: Callable[[Learner], Any]) -> Any:
        import torch

        try:
            return work(self._learner)
        except torch.OutOfMemoryError:
            lower = _OUT_OF_MEMORY[self._kind]
            raise RunFailure(f"the learner ran out of memory; lower {lower}, and the same run_dir resumes") from None
        except Exception as error:
            # vLLM's error is matched by name, since vLLM may not be installed.
            if isinstance(error, (*_DEATHS, torch.distributed.DistError)) or "EngineDeadError" in type(error).__name__:
                raise LearnerLost.of(error) from None
            raise


@dataclass(frozen=True)
class RemoteLearner(Learner):
    actor: Actor[LearnerHost]
    opening: Pending[None]

    def load(self, source: str, examples: Sequence[Task]) -> str:
        return self._apply(lambda learner: learner.load(source, examples))

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        return self._apply(lambda learner: learner.evaluate(pool, tasks))

    def submit(self, pool: SimulatorPool, groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()) -> None:
        self._apply(lambda learner: learner.submit(pool, groups, spares))

    def step(self) -> tuple[list[Group], dict[str, float]]:
        return self._apply(lambda learner: learner.step())

    def save(self, checkpoint: Path) -> None:
        self._apply(lambda learner: learner.save(checkpoint))

    def restore(self, checkpoint: Path) -> None:
        self._apply(lambda learner: learner.restore(checkpoint))

    def export(self, folder: Path) -> str:
        return self._apply(lambda learner: learner.export(folder))

    def run(self, job: Callable[[], Iterator[int]]) -> Iterator[int]:
        """Other training that belongs in the learner's process, such as a warm start. It yields its progress."""
        _result(self.opening)
        return map(_result, self.actor.stream(LearnerHost.run, job))

    def _apply(self, work: Callable[[Learner], R]) -> R:
        _result(self.opening)
        result: R = _result(self.actor.call(LearnerHost.apply, work))
        return result


@contextmanager
def learner_actor(spec: LearnerSpec, run_dir: Path, gpus_taken: int = 0) -> Iterator[RemoteLearner]:
    """`gpus_taken` are those of the models that the run has launched."""
    is_verl = spec.learner.kind == "verl"
    device, options = ("cpu", _verl_options(spec)) if is_verl else _local_options(spec, gpus_taken)
    here = on_node(ray.get_runtime_context().get_node_id(), soft=True)
    actor = Actor.start(LearnerHost, options | {"scheduling_strategy": here})
    try:
        seen = actor.call(LearnerHost.sees, run_dir)
        if not ray.wait([seen.reference], timeout=TIMEOUT_S)[0]:
            wanted = f"{options['num_cpus']:g} free CPUs{' and a free GPU' if device == 'cuda' else ''}"
            raise RunFailure(f"no node had {wanted} for the learner within {TIMEOUT_S} s; see `ray status`")
        if not _result(seen):
            raise InputError(
                f"the learner's node cannot see {run_dir}; start the run on a node that can hold the learner, "
                "or choose a run_dir on shared storage"
            )
        # It loads torch while the driver goes on, and runs calls in order.
        yield RemoteLearner(actor, actor.call(LearnerHost.open, spec, device))
    finally:
        ray.kill(actor.handle)
        if is_verl:
            release_gpus()


def _local_options(spec: LearnerSpec, gpus_taken: int) -> tuple[str, dict[str, Any]]:
    is_tiny, device = spec.policy.model is None, spec.learner.device
    if device == "auto":
        # Not `available_resources`, which may still count the learner of the run before.
        has_gpu = ray.cluster_resources().get("GPU", 0) - gpus_taken >= 1
        device = "cuda" if has_gpu and not is_tiny else "cpu"
    # Ray gives an actor as many threads as CPUs.
    most_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    cpus = min(1 if is_tiny or device == "cuda" else _MOST_THREADS, most_cpus)
    if not is_tiny:
        err.print(f"The learner runs on {'a GPU' if device == 'cuda' else f'{cpus:g} CPUs'}.")
    return device, {"num_cpus": cpus, "num_gpus": int(device == "cuda")}


def _verl_options(spec: LearnerSpec) -> dict[str, Any]:
    """The actor only directs verl's own, which inherit its environment and end with it."""
    from simrl.learn.verl.config import trainer_environment

    with gpus_held(spec.learner):  # A learner before this one may still be letting go of them.
        return {"num_cpus": 0, "runtime_env": {"env_vars": trainer_environment(spec)}}


def _result(pending: Pending[R]) -> R:
    try:
        return pending.result()
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunFailure | OSError):
            raise error.cause from None
        raise
    except (*_DEATHS, ray.exceptions.ActorUnschedulableError) as error:
        raise LearnerLost.of(error) from None
