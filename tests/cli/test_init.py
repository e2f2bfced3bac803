import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from simrl import load_scenario
from simrl.core.documents import read_yaml
from simrl.scenario.json_schema import scenario_schema
from tests.servers import Reply, error

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer", "minimum": 1}}}
SERVER = """
    import os
    from pathlib import Path
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("stock")

    @server.tool(description=f"Count the {os.environ['GOODS']}. The key is {len(os.environ['STOCK_KEY'])} long.")
    def count(shelf: int = 1) -> int:
        Path(__file__).with_name("called").touch()
        return 3

    server.run()
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder="."):
    return [path.name for path in Path(folder).iterdir()]


def chat(prompt, *calls, tools=None):
    messages = [{"role": "user", "content": prompt}]
    for name, arguments, reply in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]},
            {"role": "tool", "tool_call_id": "c", "content": reply},
        ]
    return json.dumps({"messages": messages} | ({"tools": tools} if tools else {}))


@pytest.fixture
def traces(write):
    tools = [{"type": "function", "function": {"name": "get", "description": "Get one.", "parameters": SCHEMA}}]
    calls = [("get", {"id": 9}, "Error: no such item"), ("get", {"id": 1}, '{\n  "title": "A \\"B\\" <|im_end|>"\n}')]
    return write("t.jsonl", chat("Fetch {it}: item 1.", *calls, tools=tools))


def test_a_tool_file_gives_a_valid_scenario_that_names_it_from_its_own_folder(cli, write):
    write("kept/tools.json", json.dumps([{"name": "get", "input_schema": SCHEMA}, {"name": "no: {odd}\n# name"}]))
    assert cli("init", "scenarios/shop", "--tools", "kept/tools.json").code == 0
    assert cli("check", "shop").code == 0
    assert [tool.name for tool in load_scenario("shop").tools] == ["get", "no: {odd}\n# name"]
    assert files_in("scenarios") == ["shop.yaml"]


def test_the_commented_examples_work_once_uncommented(cli, write, tmp_path):
    cli("init", "s.yaml", "--tools", write("tools.json", '[{"name": "get"}]'))
    path = tmp_path / "s.yaml"
    Draft7Validator(scenario_schema()).validate(read_yaml(path))
    path.write_text(re.sub(r"(?m)^  # (?=- | |tables|files|notes)", "  ", path.read_text()))
    assert cli("check", path).code == 0
    scenario = load_scenario(path)
    assert (scenario.has_twin, len(scenario.perturbations), list(scenario.state.files)) == (True, 4, ["README.md"])


def test_traces_give_schemas_demonstrations_and_tasks(cli, traces):
    assert cli("init", "s.yaml", "--traces", traces).code == 0
    scenario = load_scenario("s.yaml")
    assert scenario.tools[0].parameters == SCHEMA
    assert [(shown.arguments, shown.observation) for shown in scenario.demonstrations] == [
        ({"id": 1}, '{\n  "title": "A \\"B\\" <|im_end|>"\n}'),
        ({"id": 9}, "Error: no such item"),
    ]
    assert [task.prompt for task in scenario.tasks] == ["Fetch {it}: item 1."]
    prompt = cli("compile", "s.yaml").out
    assert '"id": 1' in prompt and '\\"id\\"' not in prompt and "None" not in prompt


def test_traces_with_no_answered_call_are_pointed_out(cli, write):
    result = cli("init", "s.yaml", "--traces", write("t.jsonl", chat("Hello.", tools=[{"name": "get"}])))
    assert result.code == 0 and "no trace has a call with a reply" in result.err


def test_schemas_that_were_not_recorded_are_guessed_from_the_calls_that_worked(cli, write):
    calls = [("put", {"n": 1, "tags": []}, "ok"), ("put", {"n": 1.5}, "ok"), ("put", {"m": "x"}, "Invalid arguments")]
    result = cli("init", "s.yaml", "--traces", write("t.jsonl", chat("Put.", *calls)))
    assert "guessed" in result.err
    assert load_scenario("s.yaml").tools[0].parameters == {
        "type": "object",
        "properties": {"n": {"type": "number"}, "tags": {"type": "array"}},
        "required": ["n"],
    }


def test_a_model_drafts_the_hidden_state_from_the_calls_and_not_the_prompts(cli, traces, serve):
    notes = "- Item 1 exists.\nreal: {command: [x]}"
    server = serve(f"<think>Hm.</think>{notes}")
    assert cli("init", "s.yaml", "--traces", traces, "--world-model", server.url).code == 0
    scenario = load_scenario("s.yaml")
    assert (scenario.state.notes, scenario.real) == (notes, None)
    (request,) = server.requests
    assert "no such item" in request.last and "Fetch" not in request.last and "<|im_end|>" not in request.last


def test_long_traces_are_cut_to_the_models_context(cli, write, serve):
    server = serve("- Many.", context_length=1000)
    traces = write("t.jsonl", chat("Go.", *[("get", {"id": n}, "x" * 100) for n in range(100)]))
    cli("init", "s.yaml", "--traces", traces, "--world-model", server.url)
    assert 500 < len(server.requests[0].last) <= 1000


@pytest.mark.parametrize("reply", [error(400, "no"), Reply("<think>Hm.")], ids=["refusal", "only thought"])
def test_when_the_model_fails_nothing_is_written(cli, traces, serve, reply):
    assert cli("init", "s.yaml", "--traces", traces, "--world-model", serve(reply).url).code == 1
    assert files_in() == ["t.jsonl"]


@pytest.mark.slow
def test_a_real_model_drafts_notes(cli, traces, smollm):
    result = cli("init", "s", "--traces", traces, "--world-model", smollm.urls[0], "--world-model-name", smollm.name)
    assert result.code == 0, result.err
    assert load_scenario("s.yaml").state.notes.strip()


@pytest.mark.slow
def test_a_live_server_is_listed_and_not_called_and_its_secret_is_not_written(cli, write, tmp_path, monkeypatch):
    write("server.py", SERVER)
    monkeypatch.setenv("STOCK_KEY", "hunter2")
    options = ["--server-env", "GOODS=pears", "--server-env", "STOCK_KEY"]
    assert cli("init", "out/s.yaml", *options, "--", sys.executable, "server.py").code == 0
    assert load_scenario("out/s.yaml").tools[0].description == "Count the pears. The key is 7 long."
    assert not (tmp_path / "called").exists()
    assert "hunter2" not in (tmp_path / "out/s.yaml").read_text()
    calls = write("calls.jsonl", '{"name": "count"}')
    played = cli("play", "out/s.yaml", "--env", "real", "--condition", "clean", "--calls", calls, "--json")
    assert played.json["reward"] == 1


@pytest.mark.slow
def test_a_url_is_listed_with_a_token_that_is_not_written(cli, write, monkeypatch):
    for name, value in {"GOODS": "pears", "STOCK_KEY": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = f"import uvicorn; uvicorn.run(server.streamable_http_app(), fd={listener.fileno()})"
        script = write("server.py", SERVER.replace("server.run()", serving))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        with subprocess.Popen([sys.executable, script], pass_fds=[listener.fileno()]) as server:
            try:
                result = cli("init", "s.yaml", "--url", url, "--token-env", "STOCK_KEY")
            finally:
                server.kill()
    assert result.code == 0, result.err
    scenario = load_scenario("s.yaml")
    assert (scenario.tools[0].name, scenario.real.headers["Authorization"].reveal()) == ("count", "Bearer hunter2")
    assert "hunter2" not in Path("s.yaml").read_text()


@pytest.mark.parametrize("existing", ["s.yaml", "s.tools.json"])
def test_no_file_is_overwritten(cli, traces, write, existing):
    path = write(existing, "mine")
    result = cli("init", "s.yaml", "--traces", traces)
    assert (result.code, path.read_text(), len(files_in())) == (2, "mine", 2)
    assert f"{existing}:1: this file exists" in result.err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "say where the tools are"),
        (["--tools", "none.json"], "none.json:1: cannot read"),
        (["--", "no-such-program"], "there is no program"),
        (["--", "node server.js"], "with no quotes around it"),
        (["--url", "localhost/mcp"], "url must start with http"),
        (["--tools", "t.json", "--world-model", "http://localhost:1/v1"], "add --traces"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(cli, arguments, expected):
    result = cli("init", "s.yaml", *arguments)
    assert (result.code, files_in()) == (2, [])
    assert expected in result.err


def test_a_misspelt_keyword_is_kept_and_pointed_out(cli, write):
    schema = {"type": "object", "properties": {"q": {"type": "array", "item": {"type": "string"}}}}
    result = cli("init", "s", "--tools", write("tools.json", json.dumps({"name": "a", "parameters": schema})))
    assert "is it 'items'?" in result.err
    assert load_scenario("s.yaml").tools[0].parameters == schema


def test_every_corpus_file_gives_a_valid_scenario_or_tells_why_not(cli, corpus):
    refused = {}
    for kind in ("tools", "traces"):
        for path in sorted((corpus / kind).iterdir()):
            name = f"{kind}_{path.stem}.yaml"
            if (result := cli("init", name, f"--{kind}", path)).code:
                refused[path.name] = result.err
            else:
                assert cli("check", name, "--seeds", 1).code == 0, path
    assert list(refused) == ["mcp_docker_handmade.json"]
    assert "json:17: tool 'list_containers': its parameters are example values" in refused["mcp_docker_handmade.json"]


SLOPPY_SERVER = """
    import json, sys

    TOOLS = [
        {"name": "sound", "inputSchema": {"type": "object"}},
        {"name": "untyped", "inputSchema": {"properties": {"q": "string"}, "required": None}, "outputSchema": []},
        {"name": "bare", "description": None},
        {"name": "listy", "inputSchema": {"type": "array"}},
        {"description": "Nameless."},
    ]
    HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = HELLO if request["method"] == "initialize" else {"tools": TOOLS}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_a_live_servers_sloppy_tools_do_not_block_its_others(cli, write):
    result = cli("init", "s.yaml", "--", sys.executable, write("server.py", SLOPPY_SERVER))
    assert result.code == 0, result.err
    assert "left out: tool 'listy'" in result.err and "tool 'untyped', in its parameters" in result.err
    tools = {tool.name: tool.properties for tool in load_scenario("s.yaml").tools}
    assert tools == {"sound": {}, "untyped": {"q": {"type": "string"}}, "bare": {}}
