import json

import pytest

from simrl import EnvironmentSpec, load_scenario
from simrl.core.traces import read_traces
from simrl.worldmodel.fidelity import score, summarise, tool_role
from simrl.worldmodel.replay import replay_all, task_of
from simrl.worldmodel.similarity import canonical, same_structure
from tests.servers import LENGTH_STOP, error, in_turn
from tests.simulating import BUGS, LIST, close

REST = json.dumps(json.loads(BUGS)[1:])
HONEST = [(LIST, BUGS), (close(1), '[{"id": 1}]'), (LIST, REST)]


@pytest.fixture
def traces(write):
    def chat(exchanges):
        messages = [{"role": "user", "content": "Go."}]
        for number, ((name, arguments), reply) in enumerate(exchanges):
            call = {"id": str(number), "function": {"name": name, "arguments": json.dumps(arguments)}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": str(number), "content": reply})
        return json.dumps({"messages": messages})

    return lambda *episodes: write("traces.jsonl", "\n".join(map(chat, episodes)))


@pytest.fixture
def fidelity(cli, tracker):
    def fidelity(path, server=None, scenario=""):
        model = ["--env", "llm", "--world-model", server.url] if server else []
        return cli("fidelity", tracker(scenario), "--traces", path, *model, "--json")

    return fidelity


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ('{"a": 1, "b": 2.0}', '{\n "b": 2,\n "a": 1\n}', True),
        ('{"at": "2026-01-05T10:00:00Z"}', '{"at": "2031-12-01T23:59:59.123+02:00"}', True),
        ('{"at": 1767607200}', '{"at": 1767609999.5}', True),
        (
            "made: Fri Dec 25 2026 11:00:00 GMT+0000 (Coordinated Universal Time)",
            "made: Mon Jan 5 2026 01:02:03 GMT",
            True,
        ),
        ("Date: Mon Jan 5 10:00:00 2026 +0100", "Date: Tue Feb 10 11:11:11 2027 +0000", True),
        ("commit 60d6ef2", "commit c36b052", True),
        ("id 123e4567-e89b-12d3-a456-426614174000", "id 00000000-0000-4000-8000-000000000000", True),
        ('{"due": "2026-01-05"}', '{"due": "2026-01-06"}', False),
        ("total 1234567", "total 7654321", False),
        ("defaced", "effaced", False),
        ('{"open": true}', '{"open": 1}', False),
        ("[1, 2]", "[2, 1]", False),
    ],
)
def test_timestamps_hashes_and_layout_are_forgiven_and_nothing_else(one, other, same):
    assert (canonical(one) == canonical(other)) == same


@pytest.mark.parametrize(
    ("simulated", "real", "same"),
    [
        ('[{"id": 9, "by": null}]', '[{"id": 1, "by": "a"}, {"id": 2, "by": "b"}]', True),
        ('[{"id": "9"}]', '[{"id": 1}]', False),
        ('{"items": []}', "[]", False),
        ("There are five.", "[]", False),
        ("[FILE] a.txt\n[DIR] b", "[DIR] config\n[FILE] README.md\n[DIR] src", True),
        ("a.txt, b", "[DIR] config\n[FILE] README.md", False),
        ("", "Done", False),
    ],
)
def test_structure_is_keys_and_types_or_the_pattern_of_lines(simulated, real, same):
    assert same_structure(simulated, real) == same


@pytest.mark.parametrize(
    ("tool", "reads_and_writes"),
    [
        ("name: get, sql: 'WITH old AS (SELECT 1) UPDATE issues SET label = 1 RETURNING id'", (False, True)),
        ("name: update, sql: \"SELECT 'delete' AS word\"", (True, False)),
        ("name: status, read_only: true", (True, False)),
        ("name: open_ticket, read_only: false", (True, True)),
        ("name: list_tickets", (True, False)),
        ("name: bash", (True, True)),
    ],
)
def test_reads_and_writes_are_told_by_declaration_then_sql_then_name(tracker, tool, reads_and_writes):
    scenario = load_scenario(tracker(f"tools: [{{{tool}}}]"))
    assert tool_role(scenario.tools[-1].name, scenario) == reads_and_writes


def test_a_faithful_twin_scores_one_with_faults_off_and_a_fresh_state_for_each_trace(traces, fidelity):
    report = fidelity(traces(HONEST, HONEST), scenario="perturbations: [{name: b, effect: {kind: error}}, Shout.]").json
    assert (report["turns"], report["exact_match"], report["read_after_write"]) == (6, 1, 1)
    assert (report["verdict"], report["worst"], report["errors_reproduced"]) == ("untested", [], None)
    assert report["unseen"] == {"tools": [], "repeated_writes": ["close_issues"], "errors": True}


def test_a_model_that_forgets_writes_and_never_fails_is_found_out(traces, fidelity, serve):
    server = serve(in_turn(BUGS, '[{"id": 1}]', BUGS, '[{"id": 6}]'))
    report = fidelity(traces([*HONEST, (close(6), "Error: issue 6 is locked")]), server).json

    assert {key: report[key] for key in ("exact_match", "structure", "error_agreement")} == {
        "exact_match": 0.5, "structure": 0.75, "error_agreement": 0.75
    }  # fmt: skip
    assert (report["read_after_write"], report["errors_reproduced"], report["verdict"]) == (0, 0, "poor")
    assert report["tools"]["list_issues"]["structure"] == 1
    assert [(miss["turn"], miss["simulated"]) for miss in report["worst"]] == [(4, '[{"id": 6}]'), (3, BUGS)]


def test_each_turn_is_predicted_once_from_the_real_turns_before_it(traces, fidelity, serve):
    server = serve(in_turn(LENGTH_STOP, "Error: nonsense"))
    report = fidelity(traces(HONEST), server).json
    assert (report["exact_match"], report["unanswered"], len(server.requests)) == (0, 1, 3)
    last = "\n".join(message["content"] for message in server.requests[-1].messages)
    assert BUGS in last and REST not in last and "nonsense" not in last


def test_a_trace_is_never_its_own_demonstration(traces, fidelity, serve):
    server = serve("[]")
    shown = "demonstrations: [{name: list_issues, arguments: {label: x}, observation: canary}]"
    fidelity(traces([(("list_issues", {"label": "x"}), "canary")], [(LIST, BUGS)]), server, shown)
    assert {'"x"' in r.last: "canary" in r.messages[0]["content"] for r in server.requests} == {
        True: False,
        False: True,
    }


def test_a_simulator_that_breaks_is_a_failure_or_a_miss_and_never_a_match(traces, fidelity, serve):
    dead = fidelity(traces(HONEST), serve(error(400)))
    assert (dead.code, dead.out) == (1, "")
    dying = fidelity(traces(HONEST), serve(in_turn(BUGS, error(400))))
    assert (dying.json["exact_match"], dying.json["unanswered"]) == (1 / 3, 2) and "traces.jsonl:1" in dying.err


def test_traces_of_another_system_are_refused(traces, fidelity):
    result = fidelity(traces([(("read_graph", {}), "{}")]))
    assert result.code == 2 and "traces.jsonl:1" in result.err and "read_graph" in result.err


def test_the_folder_of_a_recording_can_stand_for_the_workspace(traces, cli, tracker):
    scenario = tracker("""
        tools: [{name: echo, parameters: {properties: {p: {}}}, sql: "SELECT :p AS p, '/workspace' AS root"}]
    """)
    path = traces([(("echo", {"p": "/srv/x/a"}), '[{"p": "/srv/x/a", "root": "/srv/x"}]')])
    assert cli("fidelity", scenario, "--traces", path, "--json").json["exact_match"] == 0
    assert cli("fidelity", scenario, "--traces", path, "--workspace", "/srv/x/", "--json").json["exact_match"] == 1


def test_the_report_shows_the_worst_turns_as_text(traces, cli, tracker):
    result = cli("fidelity", tracker(), "--traces", traces([(LIST, "\x1b[2J[bold]gone")]))
    assert "\\x1b[2J[bold]gone" in result.out and "Fidelity is poor" in result.out


@pytest.mark.slow
async def test_smollm2_simulates_badly_and_is_reported_so(traces, tracker, smollm):
    scenario, recorded = load_scenario(tracker()), read_traces(traces(HONEST))
    tasks = [task_of(recorded[0], scenario, None, None)]
    (replay,) = await replay_all(EnvironmentSpec(scenario, "llm", smollm), recorded, tasks)
    report = summarise(list(score(replay, scenario)), worst=3)
    assert (replay.failure, report["turns"], report["verdict"]) == (None, 3, "poor")
    assert report["exact_match"] < 0.5
