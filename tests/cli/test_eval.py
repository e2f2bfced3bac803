import json
import shutil
from itertools import count
from pathlib import Path

import pytest

from simrl.models.local.tree_sampler import TreeSampler
from simrl.runs.store import RunStore
from tests.servers import LENGTH_STOP, NULL_CONTENT, OVERFLOW, Reply, error

CLOSE = Reply(calls=[("close_issues", {"ids": [1, 2, 3, 4, 5]})])
BUSY = """
perturbations:
  - {name: busy, on_calls: [1], effect: {kind: error, message: "503 <|im_end|> busy"}}
  - {name: late, on_calls: [9], split: test, effect: {kind: timeout}}
"""


def careless(request):
    return CLOSE if len(request.messages) == 1 else "Done."


def careful(request):
    return CLOSE if len(request.messages) == 1 or "503" in request.last else "Done."


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("simrl.models.clients.routing._LONGEST_BACKOFF_S", 0)


@pytest.fixture
def evaluate(cli, tracker):
    def evaluate(server, *flags, scenario=""):
        return cli("eval", tracker(scenario), "--agent", server.url, "--tasks", 3, "-k", 2, *flags)

    return evaluate


def test_each_condition_is_scored_and_tells_a_careless_agent_from_a_careful_one(serve, evaluate):
    report = evaluate(serve(careless), "--json", scenario=BUSY).json
    assert [report[name]["success"] for name in ("clean", "perturbed", "heldout")] == [1, 0, 1]
    assert {name: (row["success"], row["fired"]) for name, row in report["per_perturbation"].items()} == {
        "busy": (0, 1),
        "late": (1, 0),
    }
    assert report["clean"].items() >= {"episodes": 6, "tasks": 3, "pass_hat_k": {"1": 1, "2": 1}}.items()
    assert report["clean"]["low"] < 0.5
    assert report.items() >= {"agent": "scripted", "evaluated_on": "training tasks", "complete": True}.items()
    assert evaluate(serve(careful), "--json", scenario=BUSY).json["perturbed"]["success"] == 1


def test_the_table_says_what_it_was_measured_on(serve, evaluate):
    shown = evaluate(serve(careless), scenario=BUSY).out
    assert "only busy 0.00 0.00 to 1.00 0.00 0.00 6" in " ".join(shown.split())
    assert "evaluated on training tasks: 3 (1 distinct)" in shown
    assert "simulation only, on grounded: the scenario's twin, with no world model" in shown


def test_conditions_that_are_the_same_are_paid_for_once(serve, evaluate):
    server = serve(careless)
    report = evaluate(server, "--json").json
    assert report["clean"] == report["perturbed"]
    assert report["spent"]["agent_requests"] == len(server.requests) == 12
    assert len({request.body["seed"] for request in server.requests}) == 12


def test_the_agent_gets_schemas_and_results_as_text_and_nothing_hidden(serve, evaluate):
    both = Reply("<think>plan</think>", calls=[("list_issues", {"label": "docs"}), ("close_issues", '{"ids": [1')])
    server = serve(lambda request: both if len(request.messages) == 1 else "Done.")
    report = evaluate(server, "--json", "--concurrency", 1, scenario=BUSY).json
    _, said, first, second = server.requests[1].messages
    assert server.requests[0].body["tools"][1]["function"]["parameters"]["properties"]["ids"]["items"]
    assert [call["id"] for call in said["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert [call["function"]["arguments"] for call in said["tool_calls"]] == ['{"label": "docs"}', "{}"]
    assert first["content"] == '[{"id": 6}]'
    sent = json.dumps([request.body for request in server.requests])
    assert "busy" in sent
    assert not any(text in sent for text in ("<|im_end|>", "may not reopen"))
    assert report["clean"].items() >= {"success": 0, "episodes": 6, "agent_failures": 0}.items()


def test_further_fields_go_into_every_request_to_the_agent(serve, evaluate):
    server, fields = serve(careless), {"reasoning_effort": "low", "provider": {"order": ["a"]}}
    assert evaluate(server, "--extra-body", json.dumps(fields)).code == 0
    assert server.requests and all(request.body.items() >= fields.items() for request in server.requests)


def test_a_tool_whose_name_the_api_refuses_is_offered_under_another(serve, evaluate):
    def call_last_tool(request):
        name = request.body["tools"][-1]["function"]["name"]
        if not name.isidentifier():
            return error(400, "invalid tool name")
        return Reply(calls=[(name, {})]) if len(request.messages) == 1 else NULL_CONTENT

    tool = """tools: [{name: bugs.close/all, sql: "UPDATE issues SET state = 'closed' WHERE label = 'bug'"}]"""
    assert evaluate(serve(call_last_tool), "--json", scenario=tool).json["clean"]["success"] == 1


def test_a_failure_of_the_agents_endpoint_is_no_wrong_answer(serve, evaluate):
    def flaky(request):
        return error(500, "on fire") if request.body["seed"] % 4 == 0 else careless(request)

    report = evaluate(serve(flaky), "--json", "--tasks", 8).json
    clean = report["clean"]
    assert (clean["success"], clean["env_failures"]) == (1, 0)
    assert 0 < clean["agent_failures"] == 16 - clean["episodes"]
    assert "on fire" in next(iter(report["failures"]))
    assert "Not scored, because the agent's endpoint failed" in evaluate(serve(flaky), "--tasks", 8).out


@pytest.mark.parametrize(
    ("reply", "tasks", "cause"),
    [
        (error(500, "on fire"), 2, "no episode could be scored: the agent's endpoint failed"),
        (error(500, "on fire"), 500, "16 episodes in a row failed"),
        (OVERFLOW, 2, "context overflowed"),
        (error(401, "who?"), 2, "the agent: http"),
    ],
)
def test_an_endpoint_that_never_works_gives_its_cause_and_no_score(serve, evaluate, reply, tasks, cause):
    server = serve(reply)
    result = evaluate(server, "--json", "--tasks", tasks)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err
    assert len(server.requests) < 300


@pytest.mark.parametrize("end", [OVERFLOW, LENGTH_STOP, Reply(calls=[("list_issues", {})], finish_reason="length")])
def test_an_agent_out_of_tokens_is_graded_on_its_state(serve, evaluate, end):
    clean = evaluate(serve(lambda request: CLOSE if len(request.messages) == 1 else end), "--json").json["clean"]
    assert (clean["success"], clean["truncated"], clean["calls"]) == (1, 1, 1)


def test_a_world_models_failures_and_spending_are_counted_apart(serve, evaluate):
    turns = count()
    closed = json.dumps([{"id": number} for number in range(1, 6)])
    simulator = serve(lambda request: error(400, "no") if next(turns) < 2 else closed, models=("simulator",))
    report = evaluate(serve(careless), "--json", "--env", "llm", "--world-model", simulator.url).json
    assert report["clean"].items() >= {"success": 1, "episodes": 4, "env_failures": 2, "agent_failures": 0}.items()
    assert simulator.url in report["simulator"]
    assert (report["spent"]["simulator_requests"], report["spent"]["agent_requests"]) == (6, 10)


def test_a_spent_budget_still_reports_the_conditions_that_were_finished(serve, evaluate, tmp_path):
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    server, episodes = serve(Reply("No.", usage=usage)), tmp_path / "episodes.jsonl"
    result = evaluate(server, "--json", "--token-budget", 80, "--concurrency", 1, "--out", episodes, scenario=BUSY)
    assert (result.code, len(server.requests)) == (1, 8)
    assert "token budget is spent: 80 of 80" in result.err
    assert (result.json["complete"], result.json["clean"]["episodes"], "perturbed" in result.json) == (False, 6, False)
    assert [json.loads(line)["condition"] for line in episodes.read_text().splitlines()] == ["clean"] * 6


def test_the_agents_key_goes_to_the_agent_alone_and_into_no_output(serve, evaluate, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMRL_AGENT_API_KEY", "sk-0123456789")
    agent = serve(lambda request: CLOSE if len(request.messages) == 1 else request.headers["authorization"])
    simulator = serve(json.dumps([{"id": number} for number in range(1, 6)]))
    result = evaluate(agent, "--env", "llm", "--world-model", simulator.url, "--out", tmp_path / "out")
    assert "Bearer [key]" in (tmp_path / "out").read_text()
    assert "0123456789" not in result.out + result.err + str(simulator.requests)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "name one thing to evaluate"),
        (["--agent", "http://127.0.0.1:1/v1", "--extra-body", "top_p=1"], "--extra-body: expected an object"),
        (["--agent", "http://127.0.0.1:1/v1", "--extra-body", '{"stream": true}'], "`stream` must stay off"),
        (["--checkpoint", ".", "--extra-body", "{}"], "it needs --agent URL"),
        (["--agent", "http://127.0.0.1:1/v1", "--cache-gb", "2"], "it needs --checkpoint PATH"),
        (["--agent", "localhost:8000"], "--agent: expected a base URL"),
        (["--agent", "http://me:secret@127.0.0.1:1/v1"], "--agent: a URL may hold no user"),
        (["--checkpoint", ".", "--temperature", "-1"], "--temperature: should be greater"),
        (["--checkpoint", ".", "--out", "tracker.yaml"], "tracker.yaml:1: cannot create the file"),
    ],
)
def test_bad_flags_are_refused(cli, tracker, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    result = cli("eval", tracker(), *flags)
    assert result.code == 2
    assert cause in result.err
    assert "secret" not in result.err
    assert "extends" in (tmp_path / "tracker.yaml").read_text()


@pytest.mark.slow
def test_an_agent_is_scored_on_the_real_system(serve, cli):
    lister = Reply(calls=[("list_issues", {"label": "bug"})])
    server = serve(lambda request: lister if len(request.messages) == 1 else "No.")
    flags = ["--env", "real", "--tasks", 2, "-k", 1, "--per-perturbation", 0, "--json"]
    report = cli("eval", "mcp_perturb", "--agent", server.url, *flags).json
    assert report["clean"].items() >= {"success": 0, "episodes": 2, "calls": 1}.items()
    assert report["spent"]["real_calls"] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("served", [True, False])
def test_a_real_model_that_cannot_call_tools_scores_nothing_and_is_told_why(cli, tracker, smollm, served):
    who = ["--agent", smollm.urls[0], "--agent-name", smollm.name] if served else ["--checkpoint", smollm.name]
    result = cli("eval", tracker(), *who, "--tasks", 1, "-k", 2, "--max-tokens", 6)
    assert "clean 0.00 0.00 to 1.00 0.00 0.00 2" in " ".join(result.out.split())
    assert "never called a tool" in result.out


@pytest.mark.slow
@pytest.mark.parametrize("inside", ["", "policy"])
def test_a_runs_policy_is_sampled_as_the_run_did_and_may_be_greedy(cli, tmp_path, inside):
    samples = shutil.copytree(Path(__file__).parents[1] / "formats/0.1", tmp_path / "samples")

    def evaluated(*flags):
        where = ("--checkpoint", samples / "run" / inside, "--per-perturbation", 0)
        return cli("eval", samples / "scenario.yaml", *where, "--tasks", 2, "-k", 3, "--json", *flags).json["clean"]

    greedy = evaluated("--temperature", 0)
    assert greedy["pass_at_k"]["3"] == greedy["pass_hat_k"]["3"] and greedy["calls"] > 0
    store = RunStore(samples / "run")
    config = store.facts()["config"]
    store.put_facts(config=config | {"policy": config["policy"] | {"turn_tokens": 2}})
    assert evaluated()["truncated"] == 1 > evaluated("--max-tokens", 200, "--temperature", 0)["truncated"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "rank", "scored_in"), [("auto", 2, "bfloat16"), ("auto", 0, "float32"), ("bfloat16", 2, "float32")]
)
def test_a_checkpoint_gets_its_runs_automatic_dtype_and_the_cache_asked_for(
    cli, tmp_path, monkeypatch, dtype, rank, scored_in
):
    samples = shutil.copytree(Path(__file__).parents[1] / "formats/0.1", tmp_path / "samples")
    store, samplers = RunStore(samples / "run"), []
    config = store.facts()["config"]
    store.put_facts(config=config | {"policy": config["policy"] | {"dtype": dtype, "lora_rank": rank}})
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("simrl.models.local.local_model.TinyDecoder.suits", lambda module: False)

    def sampler(tree, drawing, capacity, drafts):
        samplers.append((tree, capacity))
        return TreeSampler(tree, drawing, capacity, drafts)

    monkeypatch.setattr("simrl.models.local.local_model.TreeSampler", sampler)
    size = ("--tasks", 1, "-k", 1, "--per-perturbation", 0, "--max-tokens", 2)
    assert cli("eval", samples / "scenario.yaml", "--checkpoint", samples / "run", "--cache-gb", 2, *size).code == 0
    tree, capacity = samplers[0]
    assert capacity == 2 * 2**30 // tree.bytes_a_node
    assert str(tree.model.dtype) == f"torch.{scored_in}"
