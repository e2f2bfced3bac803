"""The learner as the driver sees it: a Ray actor, which can be started again if it dies."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

import ray

from simrl.core.console import err
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.learn.protocol import Group, GroupRequest, Learner, LearnerSpec, Player, T
from simrl.learn.settings import LearnerSettings
from simrl.learn.verl.gpus import TIMEOUT_S, gpus_held, release_gpus
from simrl.rollout.actors import Actor, Pending, on_node
from simrl.rollout.pool import SimulatorPool
from simrl.scenario.tasks import Task

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from simrl.learn.verl.supervised import SupervisedTrainer
    from simrl.models.local.policy import Pretrained


class _Checkpointed(Protocol):
    def save(self, checkpoint: Path) -> None: ...

    def restore(self, checkpoint: Path) -> None: ...


R = TypeVar("R")
L = TypeVar("L", bound=_Checkpointed)

_MOST_THREADS = 16
_MALLOC = {"tcache_count": 0, "mxfast": 0, "mmap_max": 0, "trim_threshold": 2**40, "hugetlb": 1}
"""For a large model on a CPU, whose every pass has tensors of new sizes. By default glibc maps each large one afresh,
which is slow, and its caches of small blocks keep freed space from merging, so that the learner doubles in size."""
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


class LearnerOutOfMemory(RunFailure):
    pass


class LearnerHost:
    """The actor."""

    def open(self, kind: str, build: Callable[[], Any]) -> None:
        self._kind, self._learner = kind, None
        self._learner = self.apply(lambda _: build())
        gc.freeze()  # Else each full collection walks all that torch and verl have imported, for a third of a second.

    def sees(self, path: Path) -> bool:
        return path.exists()

    def run(self, job: Callable[[], Iterator[int]]) -> Iterator[int]:
        yield from job()

    def apply(self, work: Callable[[Any], Any]) -> Any:
        import torch

        try:
            return work(self._learner)
        except torch.OutOfMemoryError:
            advice = f"lower {_OUT_OF_MEMORY[self._kind]}, and the same run_dir resumes"
            raise LearnerOutOfMemory(f"the learner ran out of memory; {advice}") from None
        except Exception as error:
            # vLLM's error is matched by name, since vLLM may not be installed.
            if isinstance(error, (*_DEATHS, torch.distributed.DistError)) or "EngineDeadError" in type(error).__name__:
                raise LearnerLost.of(error) from None
            raise


@dataclass(frozen=True)
class Remote(Generic[L]):
    actor: Actor[LearnerHost]
    opening: Pending[None]

    def apply(self, work: Callable[[L], R]) -> R:
        _result(self.opening)
        result: R = _result(self.actor.call(LearnerHost.apply, work))
        return result

    def save(self, checkpoint: Path) -> None:
        self.apply(lambda learner: learner.save(checkpoint))

    def restore(self, checkpoint: Path) -> None:
        self.apply(lambda learner: learner.restore(checkpoint))


class RemoteLearner(Remote[Learner], Learner):
    def load(self, source: str, examples: Sequence[Task]) -> str:
        return self.apply(lambda learner: learner.load(source, examples))

    def method(self) -> str:
        return self.apply(lambda learner: learner.method())

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]:
        return self.apply(lambda learner: learner.evaluate(pool, tasks))

    def submit(self, pool: SimulatorPool, groups: Sequence[GroupRequest], spares: Sequence[GroupRequest] = ()) -> None:
        self.apply(lambda learner: learner.submit(pool, groups, spares))

    def take_up(self, start: "Pretrained", context: int) -> None:
        self.apply(lambda learner: learner.take_up(start, context))

    def submit_to(
        self, player: Player[T], groups: Sequence[GroupRequest[T]], spares: Sequence[GroupRequest[T]] = ()
    ) -> None:
        self.apply(lambda learner: learner.submit_to(player, groups, spares))

    def step(self) -> tuple[list[Group], dict[str, float]]:
        return self.apply(lambda learner: learner.step())

    def export(self, folder: Path) -> str:
        return self.apply(lambda learner: learner.export(folder))

    def run(self, job: Callable[[], Iterator[int]]) -> Iterator[int]:
        """Other training that belongs in the learner's process, such as a warm start. It yields its progress."""
        _result(self.opening)
        return map(_result, self.actor.stream(LearnerHost.run, job))


@contextmanager
def learner_actor(spec: LearnerSpec, run_dir: Path, gpus_taken: int = 0) -> Iterator[RemoteLearner]:
    """`gpus_taken` are those of the models that the run has launched."""
    if spec.learner.kind == "verl":
        from simrl.learn.verl.config import trainer_config

        options = _verl_options(spec.learner, trainer_config(spec, "", spec.policy.context))
        build = partial(_verl_learner, spec)
    else:
        device, options = _local_options(spec, gpus_taken)
        build = partial(_local_learner, spec, device)
    with _hosted(spec.learner.kind, build, options, run_dir) as parts:
        yield RemoteLearner(*parts)


@contextmanager
def supervised_actor(
    learner: LearnerSettings, config: "DictConfig", folder: Path
) -> Iterator[Remote["SupervisedTrainer"]]:
    """Under verl, with the config of its SFT trainer."""
    with _hosted("verl", partial(_supervised_trainer, config), _verl_options(learner, config), folder) as parts:
        yield Remote(*parts)


@contextmanager
def _hosted(
    kind: str, build: Callable[[], object], options: dict[str, Any], run_dir: Path
) -> Iterator[tuple[Actor[LearnerHost], Pending[None]]]:
    here = on_node(ray.get_runtime_context().get_node_id(), soft=True)
    actor = Actor.start(LearnerHost, options | {"scheduling_strategy": here})
    try:
        seen = actor.call(LearnerHost.sees, run_dir)
        if not ray.wait([seen.reference], timeout=TIMEOUT_S)[0]:
            wanted = f"{options['num_cpus']:g} free CPUs{' and a free GPU' if options.get('num_gpus') else ''}"
            raise RunFailure(f"no node had {wanted} for the learner within {TIMEOUT_S} s; see `ray status`")
        if not _result(seen):
            raise InputError(
                f"the learner's node cannot see {run_dir}; start the run on a node that can hold the learner, "
                "or choose a run_dir on shared storage"
            )
        # It loads torch while the driver goes on, and runs calls in order.
        yield actor, actor.call(LearnerHost.open, kind, build)
    finally:
        ray.kill(actor.handle)
        if kind == "verl":
            release_gpus()


def _local_learner(spec: LearnerSpec, device: str) -> Learner:
    from simrl.learn.local import LocalLearner

    return LocalLearner(spec, device)


def _verl_learner(spec: LearnerSpec) -> Learner:
    from simrl.learn.verl.learner import VerlLearner

    return VerlLearner(spec)


def _supervised_trainer(config: "DictConfig") -> "SupervisedTrainer":
    from simrl.learn.verl.supervised import SupervisedTrainer

    return SupervisedTrainer(config)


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
    options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": int(device == "cuda")}
    if device == "cpu" and not is_tiny:
        options["runtime_env"] = {"env_vars": {"GLIBC_TUNABLES": glibc_tunables(os.getenv("GLIBC_TUNABLES", ""))}}
    return device, options


def glibc_tunables(users_own: str) -> str:
    """The user's come last, where they win."""
    return ":".join([*(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()), users_own]).rstrip(":")


def _verl_options(learner: LearnerSettings, config: "DictConfig") -> dict[str, Any]:
    """The actor only directs verl's own, which inherit its environment and end with it."""
    from simrl.learn.verl.config import trainer_environment

    with gpus_held(learner):  # A learner before this one may still be letting go of them.
        return {"num_cpus": 0, "runtime_env": {"env_vars": trainer_environment(config)}}


def _result(pending: Pending[R]) -> R:
    try:
        return pending.result()
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunFailure | OSError):
            raise error.cause from None
        raise
    except (*_DEATHS, ray.exceptions.ActorUnschedulableError) as error:
        raise LearnerLost.of(error) from None
