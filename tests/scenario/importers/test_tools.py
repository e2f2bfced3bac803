import json

import pytest

from simrl import InputError, load_scenario, make_task
from simrl.scenario.compiler import compile_prompt

SCHEMA = {
    "type": "object",
    "$defs": {"tag": {"type": "string", "pattern": "^[a-z]+$"}},
    "properties": {
        "ids": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        "tag": {"anyOf": [{"$ref": "#/$defs/tag"}, {"type": "null"}], "default": None, "x-origin": "ours"},
        "type": {"enum": ["dict", {"type": "dict"}], "examples": [{"$ref": "nowhere"}]},
    },
    "required": ["ids"],
    "additionalProperties": False,
}
PLAIN = {"name": "find", "description": "Find 😀 things.", "parameters": SCHEMA}
MCP = {"name": "find", "title": "Find", "description": PLAIN["description"], "inputSchema": SCHEMA}
CHAT = {"type": "function", "function": PLAIN | {"strict": True}}
SHAPES = {
    "bare list": [MCP],
    "wrapped": {"tools": [MCP]},
    "JSON-RPC": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
    "OpenAI chat": [CHAT],
    "OpenAI request": {"model": "m", "messages": [], "tools": [CHAT]},
    "OpenAI Responses": [{"type": "function", **PLAIN}],
    "Anthropic": [{"name": "find", "description": PLAIN["description"], "input_schema": SCHEMA}],
    "BFCL": PLAIN | {"parameters": SCHEMA | {"type": "dict"}},
    "BFCL questions": [{"id": number, "question": [], "function": [PLAIN]} for number in range(2)],
    "Gemini": {"tools": [{"functionDeclarations": [PLAIN | {"parameters": SCHEMA | {"type": "OBJECT"}}]}]},
    "Bedrock": {"toolConfig": {"tools": [{"toolSpec": MCP | {"inputSchema": {"json": SCHEMA}}}]}},
    "JSON text": {"tools": json.dumps([PLAIN | {"parameters": json.dumps(SCHEMA)}])},
    "verl": {"tools": [{"class_name": "a.B", "config": {"type": "native"}, "tool_schema": CHAT}]},
}
TASKS = "\ntasks: [{id: a, prompt: Go., checks: [{answer: {equals: done}}]}]"


@pytest.fixture
def importing(write):
    def importing(content, tools="tools.json"):
        write("tools.json", json.dumps(content, indent=1))
        return write("s.yaml", f"tools: {tools}{TASKS}")

    return importing


@pytest.mark.parametrize("suffix", ["json", "jsonl", "yaml"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_tool_with_no_keyword_lost(write, shape, suffix):
    content = SHAPES[shape]
    lines = content if suffix == "jsonl" and isinstance(content, list) else [content]
    write(f"tools.{suffix}", "\n".join(map(json.dumps, lines)))
    scenario = load_scenario(write("s.yaml", f"tools: tools.{suffix}{TASKS}"))
    task = make_task(scenario)
    assert [tool.signature() for tool in task.tools] == [PLAIN]
    assert json.dumps(SCHEMA) in compile_prompt(scenario, task)


def test_bfcl_types_become_json_schemas(importing):
    kinds = {"a": {"type": "float"}, "b": {"type": "tuple", "items": {"type": "dict"}}, "c": {"type": "any"}}
    content = {"name": "f", "parameters": {"type": "dict", "properties": kinds}, "response": {"type": "dict"}}
    (tool,) = load_scenario(importing(content)).tools
    assert tool.properties == {"a": {"type": "number"}, "b": {"type": "array", "items": {"type": "object"}}, "c": {}}
    assert tool.output_schema == {"type": "object"}


@pytest.mark.parametrize(("choice", "names"), [("only: [c, a]", ["a", "c"]), ("exclude: [a, web_search]", ["b", "c"])])
def test_only_and_exclude_choose_and_can_skip_what_could_not_be_imported(importing, choice, names):
    content = [{"name": "a"}, {"name": "b", "parameters": None}, {"name": "c"}, {"type": "web_search"}]
    assert [tool.name for tool in load_scenario(importing(content, f"{{from: tools.json, {choice}}}")).tools] == names


async def test_an_imported_tool_is_amended_by_name(importing, play):
    content = [MCP | {"outputSchema": {"type": "object"}}, {"name": "other"}]
    path = importing(
        content, '[from: tools.json, {name: find, sql: "SELECT :ids AS ids"}, {name: other, remove: true}]'
    )
    (tool,) = make_task(load_scenario(path)).tools
    assert (tool.signature(), tool.output_schema) == (PLAIN, None)
    good, bad = (await play(path, ("find", {"ids": [2]}), ("find", {"ids": [2], "tag": "UPPER"}))).turns
    assert (good.observation, bad.is_error) == ('[{"ids": "[2]"}]', True)


def test_an_imported_tool_is_amended_through_extends(importing, write):
    importing([MCP])
    (tool,) = load_scenario(write("top.yaml", "extends: s.yaml\ntools: [{name: find, description: Ours.}]")).tools
    assert (tool.description, tool.parameters) == ("Ours.", SCHEMA)


@pytest.mark.parametrize(
    ("content", "tools", "expected"),
    [
        ([MCP], "{from: tools.json, only: [fnd]}", r"s.yaml:1: tools.json has no tool 'fnd'; did you mean 'find'"),
        ([MCP], "{form: tools.json}", r"s.yaml:1: unknown key 'form'; did you mean 'from'"),
        ([MCP], "[from: tools.json, {name: fnd, sql: SELECT 1}]", r"s.yaml:1: there is no 'fnd' to change"),
        ([MCP], "[from: tools.json, from: tools.json]", r"s.yaml:1: this brings a second 'find'"),
        ([{"name": "a", "input_schema": {"all": False}}], "tools.json", r"tools.json:4: .*example values"),
        ([{"name": "a", "args_schema": SCHEMA}], "tools.json", r"tools.json:2: .*under 'args_schema'"),
        ([{"type": "bash_20250124", "name": "bash"}], "tools.json", r"tools.json:2: .*has no schema"),
        ({"jsonrpc": "2.0", "error": {"message": "No."}}, "tools.json", r"tools.json:3: this is an error"),
        ({"tools": [{"class_name": "a.B"}]}, "tools.json", r"tools.json:3: this verl tool has no tool_schema"),
        ({"mcpServers": {}}, "tools.json", r"tools.json:1: expected a tool"),
        ({"tools": []}, "tools.json", r"tools.json:1: no tools are listed"),
    ],
)
def test_what_cannot_be_imported_is_refused_at_its_line(importing, content, tools, expected):
    with pytest.raises(InputError, match=expected):
        load_scenario(importing(content, tools))


@pytest.mark.parametrize("name", ["everything", "filesystem", "memory", "mcp_github", "mcp_notion", "mcp_slack"])
def test_real_servers_schemas_reach_the_policy_unchanged(corpus, write, name):
    path = corpus / "tools" / f"{name}.json"
    tools = make_task(load_scenario(write("s.yaml", f"tools: {path}{TASKS}"))).tools
    listed = json.loads(path.read_text(encoding="utf-8"))["tools"]
    assert [(tool.name, tool.description, tool.parameters, tool.output_schema) for tool in tools] == [
        (tool["name"], tool["description"], tool["inputSchema"], tool.get("outputSchema")) for tool in listed
    ]
