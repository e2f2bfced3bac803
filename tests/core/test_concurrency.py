import asyncio

import pytest

from simrl.core.concurrency import Batcher, Later


def batches_of(askers, **options):
    """Each asker waits some turns of the loop, then asks for each of its numbers in turn, and then leaves."""
    batches = []

    async def answer(numbers):
        batches.append(numbers)
        for _ in range(10):
            await asyncio.sleep(0)
        return [-number for number in numbers]

    async def ask(batcher, delay, numbers):
        for _ in range(delay):
            await asyncio.sleep(0)
        for number in numbers:
            assert await batcher.ask(number, rank=number % 2) == -number
        batcher.leave()

    async def run():
        batcher = Batcher(answer, **options)
        await asyncio.gather(*(ask(batcher, *asker) for asker in askers))

    asyncio.run(run())
    return batches


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({}, [[2, 1], [4, 3, 5]]),
        ({"overlap": True}, [[2, 1], [3], [4], [5]]),
        ({"wait_for": 4}, [[2, 4, 1, 3], [5]]),
    ],
)
def test_what_makes_up_a_batch(options, batches):
    assert batches_of([(0, [1, 5]), (0, [2]), (3, [3]), (6, [4])], **options) == batches


@pytest.mark.parametrize("overlap", [False, True])
def test_an_error_reaches_its_whole_batch_and_a_cancelled_request_disturbs_no_other(overlap):
    async def answer(numbers):
        return [1 / number for number in numbers]

    async def run():
        batcher = Batcher(answer, overlap=overlap)
        errors = await asyncio.gather(batcher.ask(1), batcher.ask(0), return_exceptions=True)
        assert [type(error) for error in errors] == [ZeroDivisionError] * 2
        cancelled, kept = (asyncio.create_task(batcher.ask(number)) for number in (2, 4))
        await asyncio.sleep(0)
        cancelled.cancel()
        assert await kept == 0.25

    asyncio.run(run())


async def test_a_request_that_is_put_off_shares_later_batches_with_those_that_come_meanwhile():
    batches = []

    async def answer(requests):
        batches.append(requests)
        return [request if request == "quick" or len(batches) == 3 else Later.LATER for request in requests]

    async def thrice():
        return [await batcher.ask("quick", rank=1) for _ in range(3)]

    batcher = Batcher(answer, wait_for=2)
    assert await asyncio.gather(batcher.ask("slow"), thrice()) == ["slow", ["quick"] * 3]
    assert batches == [["slow", "quick"]] * 3
