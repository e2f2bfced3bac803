import pytest

from simrl import InputError, load_scenario
from simrl.cli.options import ModelOptions

LIST = '{"name": "list_issues", "arguments": {"label": "bug"}}\n'


@pytest.mark.parametrize("command", ["play", "record", "fidelity"])
def test_a_spent_token_budget_stops_the_world_model(cli, tracker, write, serve, tmp_path, command):
    path, calls, traces = tracker(), write("calls.jsonl", LIST * 3), tmp_path / "traces.jsonl"
    assert cli("record", path, "--env", "grounded", "--calls", calls, "--out", traces).code == 0
    flags = {
        "play": ["--calls", calls],
        "record": ["--calls", calls, "--out", tmp_path / "more.jsonl"],
        "fidelity": ["--traces", traces],
    }[command]
    server = serve("[]")
    result = cli(command, path, *flags, "--env", "llm", "--world-model", server.url, "--token-budget", 1)
    assert (result.code, len(server.requests)) == (1, 1)
    assert "the token budget is spent" in result.err


def test_a_model_is_a_url_or_a_folder(tracker, write):
    folder = write("model/config.json", "{}").parent
    spec = ModelOptions([str(folder)], judge=["http://127.0.0.1:1/v1"]).spec(load_scenario(tracker()), "llm")
    assert (spec.world_model.path, spec.world_model.urls) == (str(folder), ())
    assert (spec.judge.path, spec.judge.urls) == (None, ("http://127.0.0.1:1/v1",))
    with pytest.raises(InputError, match=r"--world-model: .*folder.* URL"):
        ModelOptions(["localhost:8000"]).settings()


@pytest.mark.parametrize(
    ("text", "env", "warned"),
    [("", "grounded", True), ("", "llm", False), ("perturbations: [Dates are day first.]", "grounded", False)],
)
def test_a_world_model_that_nothing_would_ask_is_warned_of(tracker, capsys, text, env, warned):
    ModelOptions(["http://127.0.0.1:1/v1"]).spec(load_scenario(tracker(text)), env)
    assert ("pass --env llm" in capsys.readouterr().err) == warned
