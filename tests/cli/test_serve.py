import json
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from simrl import load_scenario, make_task
from tests.real_servers import no_process_left, run, wayward  # noqa: F401

pytestmark = pytest.mark.slow

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "pipe", "version": "1"}}
PAGED = """
    perturbations:
      - {name: busy, tools: [close_issues], on_calls: [1], effect: {kind: error, message: "503"}}
      - {name: pages, tools: [list_issues], effect: {kind: paginate, page_size: 3}}
"""
TWIN = """
    print("loading")

    class Twin:
        def __init__(self, state): ...
        def count(self): return print("called") or {"n": 2}
        def motto(self): return "42"
        def names(self): return ["a"]
"""


def client(*arguments):
    return Client(StdioServerParameters(command=sys.executable, args=["-m", "simrl", "serve", *map(str, arguments)]))


def piped(path, calls, *options):
    """Send everything at once and hang up, as a shell pipeline does."""
    requests = [{"id": "hello", "method": "initialize", "params": HELLO}, {"method": "notifications/initialized"}]
    requests += [
        {"id": number, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    text = "".join(json.dumps({"jsonrpc": "2.0"} | request) + "\n" for request in requests)
    command = [sys.executable, "-m", "simrl", "serve", path, *options]
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    return result, {reply["id"]: reply for reply in map(json.loads, result.stdout.splitlines())}


async def test_an_ordinary_client_gets_the_tasks_tools_its_prompt_and_its_faults(tracker):
    path = tracker(PAGED)
    task = make_task(load_scenario(path))
    async with client(path) as served:
        offered = [(tool.name, tool.description, tool.input_schema) for tool in (await served.list_tools()).tools]
        assert offered == [(tool.name, tool.description, tool.parameters) for tool in task.tools]
        (prompt,) = (await served.list_prompts()).prompts
        assert (await served.get_prompt(prompt.name)).messages[0].content.text == task.prompt

        async def call(name, **arguments):
            result = await served.call_tool(name, arguments)
            return result.content[0].text, result.is_error

        assert await call("close_issues", ids=[1]) == ("503", True)
        assert await call("close_issues", ids=[1]) == ('[{"id": 1}]', False)
        cursor = json.loads((await call("list_issues", label="bug"))[0])["next_cursor"]
        assert (await call("list_issues", label="bug", cursor=cursor))[
            0
        ] == '{"items": [{"id": 5}], "next_cursor": null}'
        assert (await call("close_issues", ids="all"))[1] and (await call("reopen"))[1]


async def test_a_tool_with_an_output_schema_answers_with_structured_content(tracker, write):
    write("twin.py", TWIN)
    path = tracker("""
        twin: twin.py:Twin
        tools:
          - {name: count, output_schema: {type: object, properties: {n: {type: integer}}, required: [n]}}
          - {name: motto, output_schema: {type: object, properties: {content: {type: string}}, required: [content]}}
          - {name: names, output_schema: {type: array}}
    """)
    async with client(path) as served:
        results = [await served.call_tool(name, {}) for name in ("count", "motto", "names")]
    assert [result.structured_content for result in results] == [{"n": 2}, {"content": "42"}, None]


def test_calls_sent_together_run_in_order_past_the_episodes_limit_and_are_all_answered(tmp_path):
    calls = [run(f"remembered.append({number}) or remembered") for number in range(60)]
    result, replies = piped(wayward(tmp_path), calls, "--env", "real")
    texts = [replies[number]["result"]["content"][0]["text"] for number in range(60)]
    assert list(map(json.loads, texts)) == [list(range(number + 1)) for number in range(60)]
    assert result.returncode == 0 and "done, reward 1" in result.stderr


def test_what_a_twin_prints_stays_off_standard_output(tracker, write):
    write("twin.py", TWIN)
    result, replies = piped(tracker("twin: twin.py:Twin\ntools: [{name: count}]"), [("count", {})])
    assert list(replies) == ["hello", 0]
    assert "loading" in result.stderr and "called" in result.stderr


async def test_a_broken_environment_is_a_protocol_error_and_not_a_tools(tmp_path):
    async with client(wayward(tmp_path), "--env", "real") as served:
        for tool in ("crash", "say"):
            with pytest.raises(MCPError, match="out of memory"):
                await served.call_tool(tool, {})


def test_a_server_that_cannot_start_exits_1_with_nothing_served(tmp_path):
    result, replies = piped(wayward(tmp_path, real={"command": ["python", "missing.py"]}), [], "--env", "real")
    assert (result.returncode, replies) == (1, {})
    assert "can't open file" in result.stderr and "Traceback" not in result.stderr


def test_giving_up_is_answered_and_later_calls_are_refused(tracker):
    calls = [("give_up", {"reason": "No."}), ("close_issues", {"ids": [1]})]
    result, replies = piped(tracker("reward: {give_up: 0.5}"), calls)
    assert result.returncode == 0
    assert [replies[number]["result"].get("isError", False) for number in range(2)] == [False, True]


def test_a_conversation_is_answered_through_a_tool_and_ends_when_the_client_leaves(tracker):
    path = tracker("system: Be brief.\ntasks: [{id: close, user: {says: [All of them., Thanks., Bye.]}}]")
    result, replies = piped(path, [("submit_answer", {"answer": "Which?"}), ("close_issues", {"ids": [1, 2, 3, 4, 5]})])
    assert replies["hello"]["result"]["instructions"] == "Be brief."
    assert replies[0]["result"]["content"][0]["text"] == "All of them."
    assert result.returncode == 0 and "done, reward 1" in result.stderr
