"""The protocol as it is on the wire. tests/cli/test_serve_openenv.py has OpenEnv's own clients."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest
from jsonschema import validate

from simrl import EnvironmentSpec, load_scenario, make_task
from simrl.rollout.openenv.server import MAX_MESSAGE_BYTES, listening
from simrl.rollout.openenv.session import Session, Tasks
from simrl.rollout.openenv.sessions import Sessions
from simrl.scenario.splits import TaskSource

ALL = {"ids": [1, 2, 3, 4, 5]}
BACKEND = """
    import asyncio

    opened, closed, entered = [], [], asyncio.Event()

    class Own:
        def reset(self, task):
            opened.append(self)
            assert task.seed != 13, "cannot start"
        async def call(self, call):
            if call.name == "list_issues":
                entered.set()
                await asyncio.Event().wait()
            raise OSError("the disk is gone")
        def grade(self, answer): return True
        def close(self): closed.append(self)
"""


class Client:
    def __init__(self, socket):
        self.socket = socket

    async def ask(self, kind, **data):
        await self.socket.send_json({"type": kind, "data": data})
        return (await self.socket.receive_json())["data"]

    async def call(self, name, arguments):
        return await self.ask("step", type="call_tool", tool_name=name, arguments=arguments)

    async def answer(self, text=""):
        return await self.ask("step", type="answer", text=text)

    async def close(self):
        await self.socket.send_json({"type": "close"})
        await self.socket.receive()


class Served:
    def __init__(self, scenario, http):
        self.scenario, self.http, self.clients = scenario, http, []

    async def connect(self, **query):
        self.clients.append(Client(await self.http.ws_connect("/ws", params=query)))
        return self.clients[-1]

    async def started(self, **asked):
        client = await self.connect()
        await client.ask("reset", **asked)
        return client

    async def rpc(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await (await self.http.post("/mcp", json=request)).json()

    def own(self, name):
        return self.scenario.real.python.load().reset.__globals__[name]


@pytest.fixture
async def served():
    async with AsyncExitStack() as stack:

        async def served(path, kind="grounded", most=8, idle_s=600, task=None):
            spec = EnvironmentSpec(load_scenario(path), kind)
            tasks = Tasks(spec, "perturbed", task, 0)
            sessions = Sessions(lambda: Session(spec, tasks), most, idle_s)
            http = await stack.enter_async_context(AsyncExitStack())  # The server stops with its sockets still open.
            url = await stack.enter_async_context(listening(spec.scenario, sessions, "127.0.0.1", 0))
            return Served(spec.scenario, await http.enter_async_context(aiohttp.ClientSession(url)))

        yield served


@pytest.fixture
def own(tracker, write):
    write("own.py", BACKEND)
    return tracker("real: {python: own.py:Own}")


def text(reply):
    return reply["observation"]["result"]["data"]


async def test_a_fault_is_a_result_and_the_reward_comes_with_the_answer(served, tracker):
    server = await served(
        tracker("perturbations: [{name: busy, on_calls: [1], effect: {kind: error, message: '503'}}]")
    )
    client = await server.connect()
    replies = [await client.ask("step", type="list_tools"), await client.ask("reset", episode_id="mine")]
    replies += [await client.call("close_issues", arguments) for arguments in (ALL, json.dumps(ALL), {"ids": "x"})]
    assert [(reply["reward"], reply["done"]) for reply in replies] == [(None, False)] * 5
    assert [tool["name"] for tool in replies[0]["observation"]["tools"]] == [
        "list_issues",
        "close_issues",
        "submit_answer",
    ]
    assert replies[1]["observation"]["messages"] == [{"role": "user", "content": "Close every open bug."}]
    assert [reply["observation"]["result"]["is_error"] for reply in replies[2:]] == [True, False, True]
    assert text(replies[2]) == "503" and "busy" not in json.dumps(replies)

    replies += [await client.answer("Done."), await client.call("close_issues", {"ids": [6]})]
    assert [(reply["reward"], reply["done"]) for reply in replies[-2:]] == [(1, True)] * 2
    state = await client.ask("state")
    assert state | {"episode_id": "mine", "step_count": 4, "success": True, "perturbations": ["busy"]} == state
    schemas = await (await server.http.get("/schema")).json()
    validate(state, schemas["state"])
    for reply in replies:
        validate(reply["observation"], schemas["observation"])


async def test_sessions_and_episodes_share_no_state(served, tracker):
    server = await served(tracker())
    first, second = await server.started(), await server.started()
    await first.call("close_issues", ALL)
    assert (await second.answer())["reward"] == 0
    await first.ask("reset")
    assert (await first.answer())["reward"] == 0


async def test_a_seed_gives_one_task_and_never_a_test_task_unless_that_is_asked_for(served):
    server = await served("mcp_perturb")
    client = await server.connect()

    async def drawn(**asked):
        prompt = (await client.ask("reset", **asked))["observation"]["prompt"]
        state = await client.ask("state")
        task = make_task(server.scenario, state["task"], state["task_seed"])
        assert task.prompt == prompt
        return task

    training = [await drawn(seed=seed) for seed in range(12)]
    assert {task.split for task in training} == {"train"} and len({task.id for task in training}) > 1
    assert [await drawn(), await drawn()] == training[:2]
    assert [await drawn(seed=seed, split="test") for seed in range(3)] == TaskSource(server.scenario, 3).evaluation
    assert await drawn(seed=5, task="assign") == make_task(server.scenario, "assign", 5)
    assert (await drawn(seed=2**64 - 1)).split == "train"


async def test_a_conversation_goes_on_after_an_answer_of_either_form(served, tracker):
    path = tracker("system: Be brief.\ntasks: [{id: close, user: {says: [All of them., Thanks.]}}]")
    client = await (await served(path)).connect()
    assert (await client.ask("reset"))["observation"]["messages"][0] == {"role": "system", "content": "Be brief."}
    asked = await client.answer("Which?")
    assert asked == {
        "observation": {"messages": [{"role": "user", "content": "All of them."}]},
        "reward": None,
        "done": False,
    }
    await client.call("close_issues", ALL)
    assert text(await client.call("submit_answer", {"answer": "Closed."})) == "Thanks."
    last = await client.call("submit_answer", {"answer": "Bye."})
    assert (last["reward"], last["done"]) == (1, True)


async def test_giving_up_and_the_limit_on_calls_end_an_episode_with_its_grade(served, tracker):
    client = await (await served(tracker("limits: {calls: 1}\nreward: {give_up: 0.5}"))).started()
    given_up = await client.call("give_up", {"reason": "No."})
    assert (given_up["reward"], given_up["done"], text(given_up)) == (0, True, "You gave up, and the task is over.")
    await client.ask("reset")
    assert not (await client.call("close_issues", ALL))["done"]
    past = await client.call("close_issues", {"ids": [6]})
    assert (past["reward"], past["done"], (await client.ask("state"))["status"]) == (1, True, "truncated")


async def test_a_failed_environment_is_an_error_with_no_reward_until_the_next_reset(served, own):
    client = await (await served(own, "real", task="close")).started()
    for reply in (await client.call("close_issues", ALL), await client.answer()):
        assert reply["code"] == "EXECUTION_ERROR" and "the disk is gone" in reply["message"] and "reward" not in reply
    state = await client.ask("state")
    assert (state["status"], state["reward"]) == ("env_failure", None)
    assert "cannot start" in (await client.ask("reset", seed=13))["message"]
    assert (await client.ask("reset", seed=1))["done"] is False


async def test_a_full_server_refuses_a_session_until_one_closes_and_frees_its_system(served, own):
    server = await served(own, "real", most=1)
    first = await server.started()
    assert (await (await server.connect()).ask("reset"))["code"] == "CAPACITY_REACHED"
    assert "capacity" in (await server.rpc("openenv/session/create"))["error"]["message"]
    assert len((await server.rpc("tools/list"))["result"]["tools"]) == 3
    await first.close()
    assert server.own("closed") == server.own("opened") != []
    assert "observation" in await (await server.connect()).ask("reset")


async def test_an_idle_session_gives_way_but_not_one_that_waits_for_a_reply(served, own):
    server = await served(own, "real", most=1, idle_s=0)
    idle = await server.started()
    session_id = (await server.rpc("openenv/session/create"))["result"]["session_id"]
    assert (await idle.answer())["code"] == "SESSION_ERROR"
    await (await server.connect(session_id=session_id)).ask("reset")
    stuck = asyncio.create_task(
        server.rpc("tools/call", session_id=session_id, name="list_issues", arguments={"label": "a"})
    )
    await asyncio.wait_for(server.own("entered").wait(), 60)
    assert "error" in await server.rpc("openenv/session/create")
    await server.rpc("openenv/session/close", session_id=session_id)
    assert "closed" in (await stuck)["error"]["message"]
    assert server.own("closed") == server.own("opened")


async def test_a_bad_message_gets_an_error_that_names_the_cause_and_the_episode_goes_on(served, tracker):
    server = await served(tracker())
    assert "call reset first" in (await (await server.connect()).answer())["message"]
    client = await server.started()
    await client.call("close_issues", ALL)
    for raw in ("", "{", "[]", "[" * 100_000, '{"type": "step", "data": ' + "[" * 99 + "]" * 99 + "}"):
        await client.socket.send_str(raw)
        assert (await client.socket.receive_json())["data"]["code"] == "INVALID_JSON"
    for kind, data, cause in [
        (["reset"], {}, "reset, step"),
        ("reset", {"seed": -1}, "seed"),
        ("reset", {"seed": "7"}, "seed"),
        ("reset", {"sead": 7}, "sead"),
        ("reset", {"task": "clos"}, "did you mean 'close'"),
        ("reset", {"split": "test"}, "no test tasks"),
        ("step", {}, "type"),
        ("step", {"type": "dance"}, "call_tool"),
        ("step", {"type": "call_tool"}, "tool_name"),
    ]:
        assert cause in (await client.ask(kind, **data))["message"]
    assert not (await client.call("list_issues", {"label": "\ud800\x00"}))["done"]
    assert (await client.answer())["reward"] == 1
    assert (await server.rpc("tools/call", session_id="none", name="x"))["error"]["code"] == -32000
    assert (await server.rpc("dance"))["error"]["code"] == -32601
    assert (await server.http.post("/mcp", data=b"\xff")).status == 200


async def test_web_pages_and_oversized_messages_are_refused(served, tracker):
    server = await served(tracker())
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await server.http.ws_connect("/ws", origin="http://pages.example")
    client = await server.started()
    with suppress(ConnectionError):
        await client.socket.send_json({"type": "step", "data": {"type": "answer", "text": "x" * MAX_MESSAGE_BYTES}})
    assert (await client.socket.receive()).type is not aiohttp.WSMsgType.TEXT and client.socket.closed


async def test_a_ping_is_answered_while_a_step_is_under_way(served, tracker, write):
    write("own.py", BACKEND)
    server = await served(tracker("real: {python: own.py:Own}"), "real")
    client = Client(await server.http.ws_connect("/ws", autoping=False))
    await client.ask("reset")
    step = {"type": "call_tool", "tool_name": "list_issues", "arguments": {"label": "bug"}}
    await client.socket.send_json({"type": "step", "data": step})
    await server.own("entered").wait()
    await client.socket.ping()
    assert (await client.socket.receive(timeout=60)).type is aiohttp.WSMsgType.PONG


async def test_an_argument_that_is_not_a_number_is_the_policys_mistake(served, tracker):
    client = await (await served(tracker(""))).started()
    reply = await client.call("close_issues", {"ids": [float("nan")]})
    assert reply["done"] is False and "is not of type 'integer'" in json.dumps(reply["observation"])
