"""The learner as the driver sees it: a Ray actor, which can be started again if it dies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import ray

from simrl.core.console import err
from simrl.core.episode import Episode
from simrl.core.errors import InputError, RunFailure
from simrl.rollout.pool import SimulatorPool
from simrl.scenario.tasks import Task
from simrl.train.config import RunConfig
from simrl.train.placement import TIMEOUT_S, on_node, release_verl_gpus, verl_gpus_held
from simrl.train.plan import Plan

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


class Learner(Protocol):
    def load(self, source: str, example: Task) -> str:
        """Take up the starting policy, and return what identifies it."""

    def evaluate(self, pool: SimulatorPool, tasks: Sequence[Task]) -> list[Episode]: ...

    def train(
        self, pool: SimulatorPool, tasks: Sequence[Task], group_size: int, step: int
    ) -> tuple[list[Episode], dict[str, float]]:
        """A group of episodes for each task, and an update from them."""

    def save(self, checkpoint: Path) -> None: ...

    def restore(self, checkpoint: Path) -> None: ...

    def export(self, folder: Path) -> str:
        """Save the policy for transformers to load, and return its weights' hash. Nothing may follow this."""


class LearnerHost:
    """The actor."""

    def open(self, config: RunConfig, device: str, plan: Plan | None) -> None:
        self._config = config
        if plan:
            from simrl.learn.verl.learner import VerlLearner

            self._learner: Learner = VerlLearner(plan)
        else:
            from simrl.learn.local import LocalLearner

            self._learner = LocalLearner(config.policy, config.learner, config.seed, config.pool.episodes, device)

    def sees(self, path: Path) -> bool:
        return path.exists()

    def warm_start(self, episodes: list[Episode], folder: Path) -> Iterator[int]:
        from simrl.tiny.warm_start import warm_start

        policy = self._config.policy
        yield from warm_start(episodes, policy.tiny, policy.context, self._config.seed, folder)

    def call(self, method: str, *arguments: Any) -> Any:
        import torch

        try:
            return getattr(self._learner, method)(*arguments)
        except torch.OutOfMemoryError:
            lower = _OUT_OF_MEMORY[self._config.learner.kind]
            raise RunFailure(f"the learner ran out of memory; lower {lower}, and the same run_dir resumes") from None
        except Exception as error:
            # vLLM's error is matched by name, since vLLM may not be installed.
            if isinstance(error, (*_DEATHS, torch.distributed.DistError)) or "EngineDeadError" in type(error).__name__:
                raise LearnerLost.of(error) from None
            raise


@dataclass(frozen=True)
class LearnerHandle:
    actor: Any
    opening: Any

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of `Learner`."""
        _result(self.opening)
        return _result(self.actor.call.remote(method, *arguments))

    def warm_start(self, episodes: list[Episode], folder: Path) -> Iterator[int]:
        _result(self.opening)
        return map(_result, self.actor.warm_start.remote(episodes, folder))


@contextmanager
def learner_actor(plan: Plan, run_dir: Path) -> Iterator[LearnerHandle]:
    config, is_verl = plan.config, plan.config.learner.kind == "verl"
    device, options = ("cpu", _verl_options(plan)) if is_verl else _local_options(plan)
    here = on_node(ray.get_runtime_context().get_node_id(), soft=True)
    actor = ray.remote(LearnerHost).options(scheduling_strategy=here, **options).remote()
    try:
        if not ray.wait([seen := actor.sees.remote(run_dir)], timeout=TIMEOUT_S)[0]:
            wanted = f"{options['num_cpus']:g} free CPUs{' and a free GPU' if device == 'cuda' else ''}"
            raise RunFailure(f"no node had {wanted} for the learner within {TIMEOUT_S} s; see `ray status`")
        if not _result(seen):
            raise InputError(
                f"the learner's node cannot see {run_dir}; start the run on a node that can hold the learner, "
                "or choose a run_dir on shared storage"
            )
        # It loads torch while the driver goes on, and runs calls in order.
        yield LearnerHandle(actor, actor.open.remote(config, device, plan if is_verl else None))
    finally:
        ray.kill(actor)
        if is_verl:
            release_verl_gpus()


def _local_options(plan: Plan) -> tuple[str, dict[str, Any]]:
    is_tiny, device = plan.config.policy.model is None, plan.config.learner.device
    if device == "auto":
        # Not `available_resources`, which may still count the learner of the run before.
        has_gpu = ray.cluster_resources().get("GPU", 0) - plan.launched_gpus >= 1
        device = "cuda" if has_gpu and not is_tiny else "cpu"
    # Ray gives an actor as many threads as CPUs.
    most_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    cpus = min(1 if is_tiny or device == "cuda" else _MOST_THREADS, most_cpus)
    if not is_tiny:
        err.print(f"The learner runs on {'a GPU' if device == 'cuda' else f'{cpus:g} CPUs'}.")
    return device, {"num_cpus": cpus, "num_gpus": int(device == "cuda")}


def _verl_options(plan: Plan) -> dict[str, Any]:
    """The actor only directs verl's own, which inherit its environment and end with it."""
    from simrl.learn.verl.config import trainer_environment

    with verl_gpus_held(plan):  # A learner before this one may still be letting go of them.
        return {"num_cpus": 0, "runtime_env": {"env_vars": trainer_environment(plan.config)}}


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunFailure | OSError):
            raise error.cause from None
        raise
    except (*_DEATHS, ray.exceptions.ActorUnschedulableError) as error:
        raise LearnerLost.of(error) from None
