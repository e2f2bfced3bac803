import pickle

import pytest

from simrl import InputError, load_scenario, make_task
from tests.conftest import TRACKER

PACK = """
    perturbations:
      - {name: busy, probability: 0.3, effect: {kind: error, message: Busy.}}
      - {name: paged, effect: {kind: paginate, page_size: 2}}
"""


def by_name(scenario):
    return {perturbation.name: perturbation for perturbation in scenario.perturbations}


def test_entries_merge_by_name_and_keep_their_order(tracker):
    scenario = load_scenario(
        tracker("""
            tools:
              - {name: ping, sql: SELECT 1}
              - {name: list_issues, parameters: {properties: {limit: {type: integer}}}}
            state: {tables: {users: [{id: 1}]}}
            tasks: [{id: close, prompt: Close them.}]
        """)
    )
    assert [tool.name for tool in scenario.tools] == ["list_issues", "close_issues", "ping"]
    assert list(scenario.tools[0].properties) == ["label", "limit"]
    assert list(scenario.state.tables) == ["issues", "users"]
    assert (scenario.name, scenario.tasks[0].prompt, len(scenario.tasks[0].checks)) == ("tracker", "Close them.", 2)


def test_remove_deletes_an_inherited_entry(tracker):
    scenario = load_scenario(tracker("tools: [{name: list_issues, remove: true}, {name: close_issues, remove: false}]"))
    assert [tool.name for tool in scenario.tools] == ["close_issues"]


def test_a_misspelt_amendment_is_not_taken_for_a_new_entry(tracker):
    with pytest.raises(InputError, match=r":2: there is no 'list_isues' to change; did you mean 'list_issues'"):
        load_scenario(tracker("tools: [{name: list_isues, sql: SELECT 1}]"))


def test_a_section_left_blank_changes_nothing(tracker):
    plain = load_scenario(tracker()).fingerprint()
    assert load_scenario(tracker("tools:\nstate:\nperturbations:\nvars:\nlimits:\ndescription:")).fingerprint() == plain


def test_a_choice_between_keys_is_made_anew_by_the_later_file(write):
    write("pack.yaml", PACK)
    write("base.yaml", TRACKER + "vars: {n: {sql: SELECT id FROM issues, pick: all}}\nreal: {command: [x]}\n")
    write("middle.yaml", "extends: base\nperturbations: [include: pack]")
    scenario = load_scenario(
        write(
            "top.yaml",
            """
            extends: middle
            vars: {n: {range: [7, 7]}}
            real: {url: "http://localhost:1/mcp"}
            perturbations:
              - {name: busy, on_calls: [2], effect: {message: Later.}}
              - {name: paged, effect: {kind: stale}}
            """,
        )
    )
    busy, paged = scenario.perturbations
    assert (busy.probability, busy.on_calls, busy.effect.kind, busy.effect.message) == (None, (2,), "error", "Later.")
    assert (paged.effect.kind, make_task(scenario).vars, scenario.real.command) == ("stale", {"n": 7}, ())


def test_paths_are_relative_to_the_file_that_names_them(write):
    write("a/pack.yaml", PACK)
    write("a/base.yaml", TRACKER + "perturbations: [include: pack.yaml]")
    assert list(by_name(load_scenario(write("b/top.yaml", "extends: ../a/base.yaml")))) == ["busy", "paged"]


def test_a_name_is_sought_in_the_local_folder_and_then_among_the_bundled(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_scenario("mcp_perturb").description != "Mine."
    write("scenarios/mcp_perturb.yaml", "extends: mcp_perturb\ndescription: Mine.")
    assert load_scenario("mcp_perturb").description == "Mine."


def test_a_tool_file_that_shares_a_scenarios_name_is_not_taken_for_it(write):
    write("mcp_perturb.json", '{"tools": []}')
    assert load_scenario(write("mine.yaml", "extends: mcp_perturb")).tasks


def test_keys_beside_include_are_set_on_each_and_later_entries_amend_or_remove(tracker, write):
    write("pack.yaml", PACK + "      - Be terse.\n")
    busy, terse = load_scenario(
        tracker("""
            perturbations:
              - {include: pack, tools: [list_issues], split: test}
              - {name: busy, probability: 0.9}
              - {name: paged, remove: true}
        """)
    ).perturbations
    assert (busy.tools, busy.split, busy.probability) == (("list_issues",), "test", 0.9)
    assert (terse.tools, terse.split, terse.instruction) == (("list_issues",), "test", "Be terse.")


def test_a_pack_from_the_command_line_adds_and_amends(tracker, write):
    path = tracker("perturbations: [{name: busy, tools: [list_issues], instruction: Refuse.}]")
    found = by_name(load_scenario(path, [write("pack.yaml", PACK)]))
    assert (list(found), found["busy"].tools, found["busy"].probability) == (["busy", "paged"], ("list_issues",), 0.3)


def test_packs_that_include_each_other_are_refused(tracker, write):
    write("a.yaml", "perturbations: [include: b]")
    write("b.yaml", "version: 1\nperturbations: [include: a]")
    with pytest.raises(InputError, match=r"b.yaml:2: this goes in a circle"):
        load_scenario(tracker("perturbations: [include: a]"))


def test_a_sentence_keeps_its_name_when_others_come_and_go(tracker):
    (alone,) = load_scenario(tracker("perturbations: [Dates are day first.]")).perturbations
    _, among = load_scenario(tracker("perturbations: [Dates are day first!, Dates are day first.]")).perturbations
    assert alone.name == among.name


def test_the_fingerprint_follows_the_content_and_not_the_folder(write):
    first, second = (load_scenario(write(f"{folder}/s.yaml", TRACKER)) for folder in "ab")
    changed = load_scenario(write("c/s.yaml", TRACKER.replace("docs", "perf")))
    assert first.fingerprint() == second.fingerprint() != changed.fingerprint()


def test_a_scenario_can_be_sent_to_a_worker():
    scenario = load_scenario("mcp_perturb")
    assert make_task(pickle.loads(pickle.dumps(scenario)), seed=3) == make_task(scenario, seed=3)
