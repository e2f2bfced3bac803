import pytest

from benchmarks.world_audit import audit


@pytest.mark.parametrize(("scenario", "worlds"), [("search_fictional_full", 4), ("search_fictional", 20)])
async def test_worlds_keep_their_promises(scenario, worlds):
    figures = await audit(worlds, scenario)
    faults = ("broken keys", "broken constraints", "withheld values in snippets", "answers revealed by them")
    assert [figures[name] for name in faults] == [0, 0, 0, 0]
    assert min(figures["withheld snippets"], figures["unrelated queries"]) > 100
    assert figures["scripted agent, f1_by_row"] == figures["scripted agent, f1_by_item"] == 1
    assert figures["snippets only, withheld: reward before call cost"] < 0.02
    assert figures["snippets only, revealing: reward before call cost"] > 0.9
