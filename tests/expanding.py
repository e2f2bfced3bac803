"""Scenarios and fixtures for the tests of `simrl expand`."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from simrl import EnvironmentSpec, State, load_scenario, make_task, run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

SHOP = """\
tools:
  - name: list_orders
    description: List a customer's open orders.
    parameters: {type: object, properties: {customer: {type: string}}, required: [customer]}
    sql: >-
      SELECT orders.id, total FROM orders JOIN customers ON customers.id = customer_id
      WHERE name = :customer AND status = 'open' ORDER BY orders.id
  - name: cancel_order
    description: Cancel an order.
    parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
    sql: UPDATE orders SET status = 'cancelled' WHERE id = :id RETURNING id
  - name: count_orders
    description: Count a customer's orders.
    parameters: {type: object, properties: {customer: {type: string}}, required: [customer]}
    sql: SELECT count(*) AS n FROM orders JOIN customers ON customers.id = customer_id WHERE name = :customer
state:
  schema: CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT UNIQUE, email TEXT UNIQUE)
  tables:
    customers:
      - {id: 1, name: Ada, email: ada@example.com}
      - {id: 2, name: Bo, email: bo@example.com}
    orders:
      - {id: 11, customer_id: 1, status: open, total: 30}
      - {id: 12, customer_id: 1, status: open, total: 70}
      - {id: 13, customer_id: 2, status: open, total: 55}
      - {id: 14, customer_id: 2, status: sent, total: 30}
tasks:
  - id: cancel
    prompt: Cancel every open order of Ada.
    checks:
      - {sql: "SELECT count(*) FROM orders WHERE customer_id = 1 AND status = 'open'", equals: 0}
      - {unchanged: "SELECT * FROM orders WHERE customer_id != 1"}
    solution:
      - {name: list_orders, arguments: {customer: Ada}}
      - {name: cancel_order, arguments: {id: 11}}
      - {name: cancel_order, arguments: {id: 12}}
"""


@dataclass
class Expanded:
    path: Path
    report: dict

    @property
    def records(self):
        return [json.loads(line) for line in self.path.with_suffix(".tasks.jsonl").read_text().split("\n") if line]

    @property
    def tasks(self):
        scenario = load_scenario(self.path)
        return [make_task(scenario, spec.id) for spec in scenario.tasks]


def tables_of(task):
    with State(task.initial_state) as state:
        return state.tables()


def succeeds(scenario, task, calls):
    async def play():
        async with EnvironmentSpec(scenario).opened() as environment:
            agent = ScriptedAgent(Script(tuple(calls), task.solution.answer))
            return (await run_episode(environment, agent, task.under(()))).grade.success

    return asyncio.run(play())


def seeds_of(task_id):
    return task_id.rpartition(".")[0].split("+")


@pytest.fixture
def shop(write):
    """shop(yaml) is the path of a scenario that extends a shop, with two related tables, with that YAML."""
    write("shop_base.yaml", SHOP)
    return lambda text="": write("shop.yaml", "extends: shop_base.yaml\n" + text)


@pytest.fixture
def expanded(cli, tmp_path):
    """expanded(scenario, count, *flags) runs `simrl expand`, and has `simrl check` verify every task that it wrote."""

    def expanded(scenario, count, *flags, name="big"):
        path = tmp_path / "out" / f"{name}.yaml"
        result = cli("expand", scenario, "--out", path, "--count", count, "--json", *flags)
        assert result.code == 0, result.err
        checked = cli("check", path, "--json")
        assert checked.code == 0, checked.err
        assert list(checked.json["tasks"].values()) == ["verified on 1 draw"] * result.json["environments"]
        return Expanded(path, result.json)

    return expanded
