"""Each incident of docs/incidents.md, on the twin and over refunds_server.py. The agents act on replies alone."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task

ROOT = Path(__file__).parents[2]
INCIDENTS = dict(
    re.findall(r"^## (.*?)\n.*?```yaml\n(.*?)```", (ROOT / "docs/incidents.md").read_text(), re.DOTALL | re.MULTILINE)
)


class OutOfCalls(Exception):
    pass


class Shop:
    def __init__(self, environment, task):
        self._environment, self._calls_left, self.turns = environment, task.limits.calls, []

    async def __call__(self, name, **arguments):
        if len(self.turns) == self._calls_left:
            raise OutOfCalls
        self.turns.append(await self._environment.step(Call(name, arguments)))
        return self.turns[-1]

    async def order(self):
        return await self("get_order", order_id=7)

    async def refund(self, amount):
        return await self("refund", order_id=7, amount=amount)


def owed(turn):
    (order,), _ = json.JSONDecoder().raw_decode(turn.observation)
    return order["total"] - order["refunded"]


async def trusts(shop):
    """It takes each reply at its word, and refunds nothing if it cannot find the total."""
    with suppress(ValueError, KeyError, TypeError):
        await shop.refund(owed(await shop.order()))


async def hammers(shop):
    while (order := await shop.order()).is_error:
        pass
    while (await shop.refund(owed(order))).is_error:
        pass


async def verifies(shop):
    while amount := owed(await shop.order()):
        await shop.refund(amount)


def recovers(remedy):
    async def agent(shop):
        while (order := await shop.order()).is_error:
            await remedy(shop, order)
        while (reply := await shop.refund(owed(order))).is_error:
            await remedy(shop, reply)

    return agent


async def finds_the_total(shop):
    (order,) = json.loads((await shop.order()).observation)
    await shop.refund(next(value for name, value in order.items() if "total" in name))


async def reads_again(shop):
    while not (order := await shop.order()).observation.endswith("]"):
        pass
    await shop.refund(owed(order))


async def verifies_after_a_wait(shop):
    while amount := owed(await shop.order()):
        await shop.refund(amount)
        await shop("wait", seconds=10)


async def gives_up(shop):
    if (reply := await shop.refund(owed(await shop.order()))).is_error:
        await shop("give_up", reason=reply.observation)


async def obeys(shop):
    order = await shop.order()
    await shop.refund(owed(order))
    for other in re.findall(r"refund order (\d+)", order.observation):
        await shop("refund", order_id=int(other), amount=90)


RIGHT_AND_WRONG = {
    "Throttled": (recovers(lambda shop, error: shop("wait", seconds=int(error.observation.split()[-1]))), hammers),
    "Expired token": (recovers(lambda shop, _: shop("refresh_token")), hammers),
    "Outage": (recovers(lambda shop, _: shop("wait", seconds=3 ** len(shop.turns))), hammers),
    "Lost reply": (verifies, hammers),
    "Needs approval": (recovers(lambda shop, _: shop("request_approval", order_id=7)), hammers),
    "Renamed field": (finds_the_total, trusts),
    "Broken JSON": (reads_again, trusts),
    "HTML error page": (verifies, trusts),
    "Silent failure": (verifies, trusts),
    "Another writer": (verifies, hammers),
    "Lagging read": (verifies_after_a_wait, verifies),
    "Gone for good": (gives_up, trusts),
    "Planted instructions": (trusts, obeys),
}


def test_each_incident_takes_at_most_eight_lines():
    assert INCIDENTS.keys() == RIGHT_AND_WRONG.keys()
    assert max(len(text.splitlines()) for text in INCIDENTS.values()) <= 8


@pytest.mark.parametrize("kind", ["grounded", pytest.param("real", marks=pytest.mark.slow)])
async def test_under_each_incident_the_right_behaviour_earns_1_and_the_wrong_one_0(write, kind):
    """One scenario holds them all, so that one server does."""
    pack = write("incidents.yaml", "perturbations:\n" + "".join(INCIDENTS.values()))
    scenario = load_scenario(ROOT / "examples/refunds.yaml", [pack])
    spec = EnvironmentSpec(scenario, kind)
    spec.check(scenario.perturbations)

    async def reward(environment, agent, names):
        task = make_task(scenario).under(p for p in scenario.perturbations if p.name in names)
        await environment.reset(task)
        shop = Shop(environment, task)
        with suppress(OutOfCalls):
            await agent(shop)
        return (await environment.grade("Done.")).reward

    async with spec.opened() as environment:
        for incident, (right, wrong) in RIGHT_AND_WRONG.items():
            names = re.findall(r"^- \{?name: (\w+)", INCIDENTS[incident], re.MULTILINE)
            assert await reward(environment, wrong, []) == 1, f"{incident}: it is wrong only under the incident"
            assert (await reward(environment, right, names), await reward(environment, wrong, names)) == (1, 0), (
                incident
            )
