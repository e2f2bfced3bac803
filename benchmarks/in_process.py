"""A run's plan and environments without Ray, for benchmarks that drive a learner themselves."""

from contextlib import nullcontext

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from simrl.core.files import BUNDLED
from simrl.envs.remembering import Remembering
from simrl.train.config import RunConfig
from simrl.train.plan import Plan


class AnyScenario:
    """An environment for the tasks of all the run's scenarios."""

    def __init__(self, specs):
        self._built = {name: Remembering(spec.build()) for name, spec in specs.items()}

    async def reset(self, task):
        current = self._built[task.scenario]
        self.step, self.grade, self.close = current.step, current.grade, current.close
        await current.reset(task)


def plan_with(*settings):
    with initialize_config_dir(str(BUNDLED / "conf"), version_base="1.3"):
        return Plan.of(RunConfig.model_validate(OmegaConf.to_container(compose("config", list(settings)))))


class Pool:
    answers_at_once = True

    def __init__(self, plan):
        self._specs = plan.specs["grounded"]
        self._environments = [AnyScenario(self._specs) for _ in range(plan.config.pool.episodes)]

    def environments(self, count):
        return self._environments[:count]

    def environment(self):
        return nullcontext(AnyScenario(self._specs))
