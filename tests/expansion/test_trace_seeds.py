import json
import re

import pytest

from simrl import Call, load_scenario
from tests.expanding import seeds_of, succeeds, tables_of

LISTED = ("list_orders", {"customer": "Cy"}, [{"id": 801, "total": 5}, {"id": 802, "total": 9}])


def cancelled(id):
    return "cancel_order", {"id": id}, [{"id": id}]


def chat(prompt, *exchanges, answer="Done."):
    messages = [{"role": "user", "content": prompt}]
    for name, arguments, reply in exchanges:
        call = {"function": {"name": name, "arguments": json.dumps(arguments)}}
        text = reply if isinstance(reply, str) else json.dumps(reply)
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": text}]
    return json.dumps({"messages": [*messages, {"role": "assistant", "content": answer}]}) + "\n"


def test_traces_from_another_state_become_tasks_on_the_scenarios(expanded, shop, write):
    listed, retried = ("list_orders", {"customer": "Ada"}, LISTED[2]), ("cancel_order", {"id": 801}, "Error: 503")
    traces = write(
        "chats.jsonl",
        chat("Cancel the open orders of Ada.", listed, retried, cancelled(801), cancelled(802))
        + chat(
            "Bo wants no open orders left.", ("list_orders", {"customer": "Bo"}, LISTED[2]), *map(cancelled, (802, 801))
        )
        + chat("How many orders has Bo made?", ("count_orders", {"customer": "Bo"}, [{"n": 6}]), answer="Bo made 6."),
    )
    big = expanded(shop(), 14, "--traces", traces, "--goals", 1, "--holdout", 0.5)
    seeds, scenario = big.report["seeds"], load_scenario(big.path)
    assert seeds["list_orders_cancel_order"]["wordings"] == [
        "Cancel the open orders of {customer}.",
        "{customer} wants no open orders left.",
    ]
    assert sorted(seed["split"] for seed in seeds.values()) == ["test", "train"]
    for task in big.tasks:
        who = ["Ada", "Bo"].index(re.search("Ada|Bo", task.prompt)[0]) + 1
        orders = tables_of(task)["orders"]
        theirs = [order for order in orders if order["customer_id"] == who]
        if seeds_of(task.id) == ["count_orders"]:
            assert task.solution.answer == str(len(theirs))
            continue
        due = [Call("cancel_order", {"id": order["id"]}) for order in theirs if order["status"] == "open"]
        assert succeeds(scenario, task, due[::-1]) and not succeeds(scenario, task, due[1:])
        for order in (order for order in orders if order["status"] == "sent"):
            assert not succeeds(scenario, task, [*due, Call("cancel_order", {"id": order["id"]})])


def test_an_id_in_the_prompt_is_drawn_from_its_column(expanded, shop, write):
    traces = write("chats.jsonl", chat("Cancel order 801.", cancelled(801)))
    path = shop("state: {tables: {customers: []}}")
    for task in expanded(path, 5, "--traces", traces, "--goals", 1).tasks:
        asked = int(re.search(r"order (\d+)", task.prompt)[1])
        assert asked in [order["id"] for order in tables_of(task)["orders"]]
        assert task.solution.calls == (Call("cancel_order", {"id": asked}),)


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (chat("Cancel the dearest order of Cy.", LISTED, cancelled(802)), "its id is neither in the prompt nor"),
        (chat("Which order of Cy is dearest?", LISTED, answer="802"), "its answer is not one whole column"),
        (chat("Cancel the orders of Cy, 5 and 9 euros.", LISTED, *map(cancelled, (801, 802))), "describes a row"),
        (chat("Refund 3.", ("refund", {"id": 3}, "ok")), "no tool that takes its call to 'refund'"),
        (chat("Hello."), "it needs a prompt and a call"),
    ],
    ids=["a choice", "a chosen answer", "a described row", "an unknown tool", "no call"],
)
def test_a_trace_whose_reasons_do_not_show_is_refused_at_its_line(cli, shop, write, tmp_path, trace, cause):
    traces = write("chats.jsonl", trace)
    result = cli("expand", shop(), "--traces", traces, "--out", tmp_path / "big.yaml")
    assert result.code == 2
    assert result.err.startswith(f"{traces}:1: cannot expand this trace: ") and cause in result.err


def test_one_request_stays_on_one_side_whatever_calls_met_it(expanded, shop, write):
    done = ("list_orders", {"customer": "Ada"}, LISTED[2]), cancelled(801), cancelled(802)
    counted = ("count_orders", {"customer": "Ada"}, [{"n": 2}])
    traces = chat("Cancel the open orders of Ada.", *done) + chat("cancel the open orders of Ada.", counted, *done)
    report = expanded(shop(), 2, "--traces", write("chats.jsonl", traces), "--holdout", 0.5).report
    assert [seed["split"] for seed in report["seeds"].values()] == ["train", "train"]


@pytest.mark.parametrize("now", ["datetime('now')", "date('now')", "CAST(strftime('%s', 'now') AS INTEGER)"])
def test_checks_still_hold_when_a_tool_that_writes_the_time_is_called_on_another_day(expanded, shop, write, now):
    def stamping(time):
        sql = f"UPDATE orders SET status = 'cancelled', total = {time} WHERE id = :id RETURNING id"
        return shop(f'tools: [{{name: cancel_order, sql: "{sql}"}}]\nstate: {{tables: {{customers: []}}}}')

    traces = write("chats.jsonl", chat("Cancel order 801.", cancelled(801)))
    big = expanded(stamping(now), 3, "--traces", traces, "--goals", 1)
    stamping(now.replace("'now'", "'now', '+2 days'"))
    scenario = load_scenario(big.path)
    assert [(succeeds(scenario, t, t.solution.calls), succeeds(scenario, t, [])) for t in big.tasks] == [
        (True, False)
    ] * 3
