import asyncio

import pytest

from simrl import Action, Call, EnvironmentSpec, load_scenario, make_task
from simrl.rollout.cluster import RaySettings, ray_cluster
from simrl.rollout.lanes import run_episodes


@pytest.mark.slow
def test_episodes_whose_actor_dies_start_again_and_count_once(tracker):
    scenario, started = load_scenario(tracker()), []

    class OneByOne:
        def __init__(self, index, task):
            self.kills, self.waiting = index == 1 and index not in started, [1, 2, 3, 4, 5]
            started.append(index)

        async def act(self, turns):
            if self.kills and len(self.waiting) == 3:
                ray.kill(pool.actors[1], no_restart=False)
                await asyncio.sleep(1)
            return Action((Call("close_issues", {"ids": [self.waiting.pop()]}),)) if self.waiting else Action()

    with ray_cluster(RaySettings()):
        import ray

        from simrl.rollout.pool import SimulatorPool

        pool = SimulatorPool.start(EnvironmentSpec(scenario), 2)
        rollouts = asyncio.run(run_episodes(pool.lanes(2), [make_task(scenario, seed=n) for n in range(4)], OneByOne))
        pool.close()
    assert [(episode.seed, len(episode.turns), episode.reward) for episode, _ in rollouts] == [
        (n, 5, 1) for n in range(4)
    ]
    assert started.count(0) == 1 < started.count(1)
