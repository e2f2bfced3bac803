"""The agent whose episodes warm up the tiny policy.

It knows every recovery, and bothers with each one less than half of the time. RL can only strengthen
what the policy sometimes does, so a teacher that never recovered would leave it nothing to find.
"""

import json
from collections.abc import Generator
from random import Random
from typing import Any

from simrl import Call, Observation, Task

CARE = 0.4


def careless(task: Task, rng: Random) -> Generator[Call, Observation, str]:
    def bothers() -> bool:
        return rng.random() < CARE

    def ask(name: str, **arguments: Any) -> Generator[Call, Observation, dict[str, Any]]:
        while True:
            reply = yield Call(name, arguments)
            body = {} if reply.is_error else json.loads(reply.text)
            body = {"items": body} if isinstance(body, list) else body
            if not ((reply.is_error or body.get("incomplete")) and bothers()):
                return body

    answer, cursor = "Done.", {}
    while True:
        page = yield from ask("list_issues", label=task.vars["label"], **cursor)
        ids = [issue["id"] for issue in page.get("items", [])]
        if task.id == "newest":
            answer = str(ids[-1]) if ids else answer
        while ids and task.id != "newest":
            if task.id == "close":
                reply = yield from ask("close_issues", ids=ids)
            else:
                reply = yield from ask("assign_issues", ids=ids, assignee=task.vars["team"])
            ids = reply["failed"] if reply.get("failed") and bothers() else []
        if not (page.get("next_cursor") and bothers()):
            return answer
        cursor = {"cursor": page["next_cursor"]}
