from random import Random

from simrl.models.sampling import Sample, SampleRequest
from simrl.rollout.recall import Recall


class Draws:
    def __init__(self):
        self.asked = []

    async def __call__(self, request):
        self.asked.append(request.context)
        return Sample(tuple(int(1000 * request.rng.random()) for _ in range(3)), (0.0,) * 3, stopped=True)


async def turns(recall, draws, seed, *contexts):
    rng = Random(seed)
    return [await recall.sample(draws, SampleRequest(context, 8, rng)) for context in contexts]


async def test_an_episode_that_parts_from_an_earlier_one_pays_from_there_and_samples_the_same():
    recall, draws = Recall(), Draws()
    await turns(recall, draws, 0, (1,), (1, 2))
    parted = await turns(recall, draws, 0, (1,), (1, 3))
    assert draws.asked == [(1,), (1, 2), (1, 3)]
    assert parted == await turns(Recall(), Draws(), 0, (1,), (1, 3))


async def test_another_try_at_the_same_task_is_sampled_afresh():
    recall, draws = Recall(), Draws()
    assert await turns(recall, draws, 0, (1,)) != await turns(recall, draws, 1, (1,))
