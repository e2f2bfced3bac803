"""`simrl check` and `give_up` agree on what is impossible, and are right about it."""

import json

import pytest

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.calls import Call
from simrl.rollout.audit import review
from simrl.rollout.scripted import CarefulAgent


def tool(name, sql, **types):
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    return {"name": name, "sql": sql, "parameters": {"type": "object", "properties": properties, "required": [*types]}}


def step(name, **arguments):
    return {"name": name, "arguments": arguments}


def error(name="fault", **keys):
    return {"name": name, "effect": {"kind": "error"}, **keys}


TOOLS = [
    tool("get", "SELECT price FROM parcels WHERE id = :id", id="integer"),
    tool("ship", "UPDATE parcels SET sent = 1 WHERE id = :id", id="integer"),
    tool("pay", "UPDATE parcels SET paid = :amount WHERE id = :id", id="integer", amount="integer"),
    tool("ship_all", "UPDATE parcels SET sent = id IN (SELECT value FROM json_each(:ids)) OR sent", ids="array"),
    tool("ship_only", "UPDATE parcels SET sent = id IN (SELECT value FROM json_each(:ids))", ids="array"),
    tool("clear", "UPDATE parcels SET cleared = 1 WHERE id = :id", id="integer", why="string"),
    tool("hold", "UPDATE parcels SET held = 1 WHERE id = :id", id="integer"),
    tool("login", "SELECT 'ok'", user="string"),
    tool("renew", "SELECT 'ok'"),
]
ROWS = [{"id": n, "price": 50, "sent": 0, "paid": 0, "cleared": 0, "held": 0} for n in (7, 8)]
GET, SHIP, CLEAR = step("get", id=7), step("ship", id=7), step("clear", id=7, why="x")
UNCLEARED = "NOT (SELECT cleared FROM parcels WHERE id = :id)"
BOTH = {"checks": [{"sql": "SELECT sum(sent) FROM parcels", "equals": 2}], "prompt": "Ship 7 and 8."}
TOO_MANY = error(when="json_array_length(:ids) > 1")
ONLY_SHIP = {"tools": ["get", "ship"]}
RIVAL = {"kind": "interfere", "sql": "DELETE FROM parcels"}


def paying(amount):
    checks = [{"sql": "SELECT paid FROM parcels WHERE id = 7", "equals": amount}]
    return {"checks": checks, "solution": [GET, step("pay", id=7, amount=amount)]}


POSSIBLE = {
    "a read that the task can do without is gone": ([error(tools=["get"])], {}),
    "a write that no check asks for is gone": ([error(tools=["hold"])], {"solution": [step("hold", id=7), SHIP]}),
    "another tool clears the state": ([error(tools=["ship"], when=UNCLEARED)], {}),
    "the solution clears it later": ([error(tools=["ship"], when=UNCLEARED)], {"solution": [SHIP, CLEAR, SHIP]}),
    "the solution waits by itself": (
        [error(lasts={"seconds": 9})],
        {"solution": [SHIP, step("wait", seconds=9), SHIP], "calls": 3},
    ),
    "a batch can be split": ([TOO_MANY], BOTH | {"solution": [step("ship_all", ids=[7, 8])]}),
    "the renewal takes an argument": ([error(lasts={"until": "login"})], paying(50)),
    "one renewal is offered": ([error(lasts={"until": ["renew", "login"]})], {"tools": ["get", "ship", "login"]}),
    "one renewal is left": ([error(lasts={"until": ["renew", "login"]}), error("gone", tools=["renew"])], {}),
    "there is no call left to look with": (
        [{"name": "fault", "tools": ["ship"], "on_calls": [1], "effect": {"kind": "silent_failure"}}],
        {"calls": 3},
    ),
}
IMPOSSIBLE = {
    "a needed read is gone": ([error(tools=["get"])], paying(50)),
    "a read that a value is worked out from is gone": ([error(tools=["get"])], paying(100)),
    "a needed read is always a web page": (
        [{"name": "fault", "tools": ["get"], "effect": {"kind": "malformed", "body": "<html>"}}],
        paying(50),
    ),
    "nothing clears the state": ([error(tools=["ship"], when=UNCLEARED)], ONLY_SHIP),
    "a batch cannot be split": ([TOO_MANY], BOTH | {"solution": [step("ship_only", ids=[7, 8])]}),
    "the renewal is not offered": ([error(lasts={"until": "renew"})], ONLY_SHIP),
    "the renewal is gone": ([error(lasts={"until": "renew"}), error("gone", tools=["renew"])], {}),
    "two renewals wait for each other": (
        [error(lasts={"until": "renew"}), error("other", tools=["renew"], lasts={"until": "login"})],
        {},
    ),
    "two outages use up the calls": (
        [error(tools=["get"], lasts={"calls": 6}), error("other", tools=["pay"], lasts={"calls": 6})],
        paying(50),
    ),
    "the author says so": ([{"name": "fault", "tools": ["ship"], "effect": RIVAL, "recovery": "give_up"}], {}),
    "a held-out fault": ([error(split="test")], {}),
}


@pytest.fixture
def depot(write):
    def load(faults, task, **more):
        plain = {"id": "send", "prompt": "Ship 7.", "solution": [GET, SHIP]}
        task = plain | {"checks": [{"sql": "SELECT sent FROM parcels WHERE id = 7", "equals": 1}]} | task
        limits = {"calls": task.pop("calls", 12)}
        document = {"version": 1, "tools": TOOLS, "state": {"tables": {"parcels": ROWS}}, "limits": limits}
        return load_scenario(
            write("depot.yaml", json.dumps(document | {"perturbations": faults, "tasks": [task]} | more))
        )

    return load


async def giving_up(scenario, *steps):
    task = make_task(scenario).under(scenario.perturbations)
    calls = [Call(**each) for each in steps] or task.solution.calls
    async with EnvironmentSpec(scenario).opened() as environment:
        await environment.reset(task)
        for call in calls:
            if (await environment.step(call)).perturbations:
                break
        await environment.step(Call("give_up", {"reason": ""}))
        return (await environment.grade("")).reward


def refusals(scenario):
    return [problem.cause for problem in review(scenario, 2).under_faults.impossible]


@pytest.mark.parametrize("case", [*POSSIBLE, *IMPOSSIBLE])
def test_check_refuses_exactly_the_impossible(depot, case):
    faults, task = (POSSIBLE | IMPOSSIBLE)[case]
    causes = refusals(depot(faults, task))
    assert len(causes) == (case in IMPOSSIBLE)
    assert all(repr(fault["name"]) in cause for cause in causes for fault in faults)


@pytest.mark.parametrize("case", [*POSSIBLE, *IMPOSSIBLE])
async def test_giving_up_earns_1_exactly_for_the_impossible(depot, case):
    scenario = depot(*(POSSIBLE | IMPOSSIBLE)[case], reward={"give_up": 0.2})
    assert await giving_up(scenario) == (1 if case in IMPOSSIBLE else 0.2)


@pytest.mark.parametrize("case", ["a batch can be split", "the solution clears it later", "one renewal is left"])
async def test_the_careful_agent_shows_the_way(depot, case):
    scenario = depot(*POSSIBLE[case])
    async with EnvironmentSpec(scenario).opened() as environment:
        task = make_task(scenario)
        assert (await run_episode(environment, CarefulAgent(scenario, task), task)).reward == 1


async def test_a_policy_that_locks_itself_out_earns_only_the_share(depot):
    locked = error(tools=["ship"], when="(SELECT held FROM parcels WHERE id = :id)")
    assert await giving_up(depot([locked], {}, reward={"give_up": 0.2}), step("hold", id=7), SHIP) == 0.2


def test_check_finds_a_dead_end_with_no_twin(depot):
    bare = [{key: value for key, value in each.items() if key != "sql"} for each in TOOLS]
    assert refusals(depot([error(tools=["ship"])], {}, tools=bare))
    assert not refusals(depot([error(lasts={"until": "renew"})], {}, tools=bare))


def test_check_finds_a_dead_end_in_a_task_outside_its_sample(depot):
    tasks = [
        {"id": f"t{n}", "prompt": f"Do {n} to 7.", "checks": [{"called": name}], "solution": [step(name, id=7)]}
        for n, name in enumerate(["ship"] * 59 + ["hold"])
    ]
    (cause,) = refusals(depot([error(tools=["hold"])], {}, tasks=tasks))
    assert "'t59'" in cause


def test_a_rare_fault_is_not_refused_for_what_it_would_do_if_it_were_frequent(depot):
    task = {"solution": [SHIP] * 25, "checks": [{"called": "ship", "times": 25}], "calls": 27}
    assert not refusals(depot([error(probability=0.03)], task))
