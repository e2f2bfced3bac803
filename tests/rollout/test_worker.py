import asyncio
from dataclasses import replace

from simrl import EnvironmentSpec, load_scenario, make_task
from simrl.rollout.requests import GradeRequest, ResetRequest
from simrl.rollout.worker import MOST_IDLE, EnvironmentWorker


def test_environments_are_built_when_asked_for_and_few_are_kept(tracker):
    scenario, built, closed = load_scenario(tracker()), [], []

    class Counted(EnvironmentSpec):
        def build(self):
            environment = super().build()
            built.append(self.scenario.name)
            close = environment.close
            environment.close = lambda: closed.append(self.scenario.name) or close()
            return environment

    names, task = [f"s{number}" for number in range(1000)], make_task(scenario)

    async def serve():
        worker = EnvironmentWorker({name: Counted(scenario.model_copy(update={"name": name})) for name in names}, {})
        for name in [*names[:100], names[99], names[90]]:
            await worker.serve([("one", ResetRequest(name, replace(task, scenario=name)))], None)
            await worker.serve([("one", GradeRequest(""))], None)
        assert (built, closed) == (names[:100], names[: 99 - MOST_IDLE])
        await worker.close()

    asyncio.run(serve())
    assert sorted(closed) == sorted(built)
