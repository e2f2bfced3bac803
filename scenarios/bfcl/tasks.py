"""BFCL's tools and tasks, as entries of a scenario."""

import json
from collections.abc import Iterator
from copy import deepcopy
from random import Random

from benchmark import Systems, class_names, documented, entries, gold_calls

WRITES = {
    *("cp", "echo", "mkdir", "mv", "rm", "rmdir", "touch"),
    *("add_contact", "delete_message", "message_login", "send_message"),
    *("close_ticket", "create_ticket", "edit_ticket", "logout", "resolve_ticket", "ticket_login"),
    *("add_to_watchlist", "cancel_order", "fund_account", "place_order", "remove_stock_from_watchlist"),
    *("trading_login", "trading_logout", "withdraw_funds"),
    *("authenticate_travel", "book_flight", "cancel_booking", "contact_customer_support", "purchase_insurance"),
    *("register_credit_card", "set_budget_limit"),
    *("authenticate_twitter", "comment", "follow_user", "mention", "post_tweet", "retweet", "unfollow_user"),
    *("activateParkingBrake", "adjustClimateControl", "fillFuelTank", "lockDoors", "pressBrakePedal"),
    *("releaseBrakePedal", "setCruiseControl", "setHeadlights", "set_navigation", "startEngine"),
}
"""BFCL does not say which tools write, and packs aim their faults by that."""
NEITHER = {"cd"}
"""It changes what later calls see, yet to send it twice is no write done twice."""


def tools() -> Iterator[dict]:
    for name, described in (item for owner in class_names() for item in documented(owner).items()):
        tool = {key: deepcopy(described[key]) for key in ("name", "description", "parameters")}
        if name == "close_ticket":  # simrl checks arguments, and multi_turn_base_173 closes "ticket_001".
            tool["parameters"]["properties"]["ticket_id"]["type"] = ["integer", "string"]
        yield tool if name in NEITHER else tool | {"annotations": {"readOnlyHint": name not in WRITES}}


def conversations() -> list[dict]:
    """Each entry as one task, whose user says BFCL's later turns."""
    tasks = []
    for entry in entries().values():
        prompt, *later = _requests(entry)
        task = _task(entry, entry["id"], prompt, gold_calls(entry))
        tasks.append(task | {"user": {"says": later}} if later else task)
    return _shuffled(tasks)


def turns() -> list[dict]:
    """Each turn that needs a call as one task, which starts where the gold calls of the turns before it left off."""
    tasks = []
    for entry in entries().values():
        systems, history = Systems(entry), []
        for number, (request, calls) in enumerate(zip(_requests(entry), gold_calls(entry), strict=True), start=1):
            if calls:
                prompt = _after(history, request)
                tasks.append(_task(entry, f"{entry['id']}_turn_{number}", prompt, [calls], first_turn=number))
            history.append(f"\nUser: {request}")
            for name, arguments in calls:
                history += [f"Call: {name} {json.dumps(arguments)}", f"Result: {systems.call(name, arguments)[0]}"]
    return _shuffled(tasks)


def _after(history: list[str], request: str) -> str:
    """Not as a system prompt, which most templates put before the tools: tasks could then share no cached prefix."""
    lines = ["Our conversation so far, with the calls that you made:", *history, "\nThat is all done. My new request:"]
    return "\n".join([*lines, request]) if history else request


def _requests(entry: dict) -> list[str]:
    return [message["content"] for (message,) in entry["question"]]


def _task(entry: dict, task_id: str, prompt: str, gold: list[list[tuple[str, dict]]], first_turn: int = 1) -> dict:
    solution = []
    for calls in gold:
        solution += [*({"name": name, "arguments": arguments} for name, arguments in calls), {"answer": "Done."}]
    row = {"entry": entry["id"], "first_turn": first_turn, "last_turn": first_turn + len(gold) - 1}
    return {
        "id": task_id,
        "split": "test",
        "prompt": prompt,
        "tools": [tool for name in entry["involved_classes"] for tool in documented(name)],
        # Only a world model reads the configuration from here.
        "state": {"tables": {"task": [row | {"initial_config": json.dumps(entry["initial_config"])}]}},
        "solution": solution,
    }


def _shuffled(tasks: list[dict]) -> list[dict]:
    """BFCL's order is by domain. An evaluation takes the first tasks, which this makes a seeded sample of any size."""
    return Random(0).sample(tasks, len(tasks))
