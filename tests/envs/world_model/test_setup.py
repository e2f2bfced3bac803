"""What is refused before an episode starts, and how the models are named on the command line."""

import json

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task
from simrl.models.chat import ModelSettings
from tests.servers import error
from tests.simulating import BUGS, NO_TWIN

SENTENCE = "perturbations: [{name: shout, instruction: Use capitals.}]"
LARGE = f"state: {{notes: {'word ' * 3000}}}\n"


@pytest.fixture
def calls(write):
    return write("calls.jsonl", json.dumps({"name": "list_issues", "arguments": {"label": "bug"}}))


def test_a_sentence_with_no_world_model_is_named_with_both_ways_out(tracker, cli, calls):
    result = cli("play", tracker(SENTENCE), "--calls", calls)
    assert result.code == 2
    assert all(
        part in result.err for part in ("tracker.yaml:2", "'shout'", "effect", "--world-model", "world_model.urls")
    )
    assert cli("play", tracker(SENTENCE), "--calls", calls, "--condition", "clean").code == 0


def test_tools_with_no_twin_point_to_the_llm_simulator(write, cli, calls):
    assert "simulator=llm" in cli("play", write("s.yaml", NO_TWIN), "--calls", calls).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--env", "llm"], "--world-model URL"),
        (["--world-model", "localhost:8000"], "--world-model: expected a Hugging Face folder"),
        (["--world-model-name", "m"], "needs --world-model URL"),
    ],
)
def test_bad_model_options_are_refused(tracker, cli, calls, options, cause):
    result = cli("play", tracker(), "--calls", calls, *options)
    assert result.code == 2 and cause in result.err


def test_play_asks_the_listed_model_with_the_key_from_the_environment(tracker, cli, calls, serve, monkeypatch):
    monkeypatch.setenv("SIMRL_WORLD_MODEL_API_KEY", "sesame")
    server = serve(BUGS)
    result = cli("play", tracker(), "--env", "llm", "--world-model", server.url, "--calls", calls, "--json")
    assert (result.json["status"], result.json["turns"][0]["observation"]) == ("done", BUGS)
    assert (server.requests[0].body["model"], server.requests[0].headers["authorization"]) == (
        "scripted",
        "Bearer sesame",
    )


def test_play_reports_a_failed_simulator_as_an_episode_with_no_reward(tracker, cli, calls, serve):
    server = serve(error(400))
    result = cli("play", tracker(), "--env", "llm", "--world-model", server.url, "--calls", calls, "--json")
    assert (result.json["status"], result.json["reward"]) == ("env_failure", None)


def test_state_too_large_for_the_context_is_refused_before_any_request(tracker, cli, calls, serve):
    server = serve(BUGS, context_length=2000)
    result = cli("play", tracker(LARGE), "--env", "llm", "--world-model", server.url, "--calls", calls)
    assert (result.code, server.requests) == (2, [])
    assert "tracker.yaml:2" in result.err and "context of 2,000" in result.err


async def test_the_size_is_estimated_where_the_server_cannot_count_and_ignored_where_no_model_reads_it(tracker, serve):
    scenario = load_scenario(tracker(LARGE + SENTENCE))
    spec = EnvironmentSpec(scenario, "grounded", serve(BUGS).settings(context_length=2000))
    await spec.preflight([make_task(scenario).under(())])
    with pytest.raises(InputError, match=r"about [\d,]+ tokens"):
        await spec.preflight([make_task(scenario)])


def test_the_description_says_what_took_part(tracker, write):
    model = ModelSettings(urls="http://127.0.0.1:1/v1", name="wm")
    idle = EnvironmentSpec(load_scenario(tracker()), "grounded", model)
    assert "no world model" in idle.describe() and idle.answers_at_once
    wording = EnvironmentSpec(load_scenario(tracker(SENTENCE)), "grounded", model)
    assert "world model wm" in wording.describe() and not wording.answers_at_once
    assert "model-derived" not in EnvironmentSpec(idle.scenario, "llm", model).describe()
    assert "model-derived" in EnvironmentSpec(load_scenario(write("s.yaml", NO_TWIN)), "llm", model).describe()


@pytest.mark.parametrize(("check", "judged"), [("{'answer': {'equals': 'a'}}", False), ("{'rubric': 'Kind.'}", True)])
def test_a_generator_needs_a_judge_only_if_it_writes_rubrics(tracker, write, check, judged):
    write("tasks.py", f"def make(rng):\n    return {{'prompt': 'Say a.', 'checks': [{check}]}}\n")
    scenario = load_scenario(tracker("tasks: [{id: made, generator: 'tasks.py:make'}]"))
    spec = EnvironmentSpec(scenario, "grounded", ModelSettings(urls="http://127.0.0.1:1/v1", name="wm"))
    assert ("rubrics are judged" in spec.describe(), spec.answers_at_once) == (judged, not judged)


async def test_without_state_or_guards_the_model_is_told_nothing_and_believed(tracker, serve):
    scenario, server = load_scenario(tracker()), serve('[{"id": 9}]')
    spec = EnvironmentSpec(scenario, "llm", server.settings(), show_state=False, guards=False)
    async with spec.opened() as environment:
        await environment.reset(make_task(scenario))
        turn = await environment.step(Call("close_issues", {"ids": [1]}))
    (request,) = server.requests
    assert not any(hidden in request.messages[0]["content"] for hidden in ('"label": "docs"', "may not reopen"))
    assert turn.observation == '[{"id": 9}]'
    assert (turn.counts["guard/write_outcome"], turn.counts["simulation/drifted"]) == (1, 1)
    assert "without seeing the state, with no guards" in spec.describe()
