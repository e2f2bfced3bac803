"""A composed verifier must pass every right way of doing the goals, and fail whatever one of its goals would fail."""

import re

import pytest

from simrl import Call, load_scenario
from tests.expanding import seeds_of, succeeds, tables_of


@pytest.mark.slow
def test_goals_pass_in_any_order_but_not_in_part_or_with_damage(expanded):
    big = expanded("mcp_perturb", 18, "--holdout", 0, "--scale", 2)
    scenario, composed = load_scenario(big.path), [task for task in big.tasks if "+" in task.id]
    assert any({"close", "assign"} <= set(seeds_of(task.id)) for task in composed)
    for task in composed:
        writes = [call for call in task.solution.calls if call.name != "list_issues"]
        assert succeeds(scenario, task, writes[::-1])
        assert not any(succeeds(scenario, task, [c for c in writes if c is not skipped]) for skipped in writes)

        closed = {id for call in writes if call.name == "close_issues" for id in call.arguments["ids"]}
        for issue in tables_of(task)["issues"]:
            damage = [Call("assign_issues", {"ids": [issue["id"]], "assignee": "nobody"})]
            if issue["state"] == "open" and issue["id"] not in closed:
                damage.append(Call("close_issues", {"ids": [issue["id"]]}))
            assert not any(succeeds(scenario, task, [*writes, call]) for call in damage)

        # Once a label's issues are closed, another goal about them would depend on the order.
        labels = re.findall(r"labelled (\w+)", task.prompt)
        assert all(
            labels.count(label) == 1 for label in re.findall(r"lose every open issue labelled (\w+)", task.prompt)
        )


@pytest.mark.slow
def test_what_one_goal_leaves_open_stays_open_beside_another(expanded, write):
    path = write(
        "two.yaml", "extends: filesystem\ntasks: [{id: archive_logs, remove: true}, {id: find_error, remove: true}]"
    )
    big = expanded(path, 8, "--holdout", 0, "--goals", 2)
    task = next(task for task in big.tasks if set(seeds_of(task.id)) == {"change_port", "list_owners"})
    others = [call for call in task.solution.calls if call.name != "write_file"]

    def with_file(path, content):
        return succeeds(
            load_scenario(big.path), task, [*others, Call("write_file", {"path": path, "content": content})]
        )

    assert with_file("owners.txt", f"Ingrid\n{task.vars['owner']}")
    assert not with_file("owners.txt", "Ingrid")


def test_goals_whose_checks_are_combinations_are_joined(expanded, tracker):
    path = tracker("""
        vars: {id: {sql: SELECT id FROM issues WHERE state = 'open'}}
        tasks:
          - id: close
            prompt: Close issue {id}.
            checks:
              - all:
                  - not: {sql: SELECT state FROM issues WHERE id = :id, equals: open}
                  - unchanged: SELECT * FROM issues WHERE id != :id
            solution: [{name: close_issues, arguments: {ids: ["{id}"]}}]
    """)
    assert expanded(path, 6, "--goals", 2).report["by_goals"].get("2")
