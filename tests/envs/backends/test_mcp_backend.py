import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.envs.backends.mcp_system import list_tools
from tests.real_servers import WAYWARD, episodes, no_process_left, run, said, survivors, wayward  # noqa: F401

pytestmark = pytest.mark.slow

PID = run("os.getpid()")


def say(*content, **result):
    return ("say", {"result": {"content": list(content)} | result})


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
async def stuck(tmp_path, fast_forward):
    """A file that a server writes once it is stuck, whereupon its 60 s are up."""
    note = tmp_path / "stuck"

    async def watch():
        while not note.exists():
            await asyncio.sleep(0.01)
        fast_forward(60)

    watching = asyncio.create_task(watch())
    yield str(note)
    watching.cancel()


async def test_errors_of_all_three_shapes_are_observations(tmp_path):
    path = wayward(tmp_path, real={"error_pattern": "(Database )?[Ee]rror: "})
    calls = [("absent", {}), ("refuse", {"message": "no such row"}), say(text("Database error: locked"))]
    (episode,) = await episodes(path, [*calls, say(text("No Error: all well")), say(text("")), say()])
    assert [(turn.observation, turn.is_error) for turn in episode.turns] == [
        ("Unknown tool absent", True),
        ("no such row", True),
        ("Database error: locked", True),
        ("No Error: all well", False),
        ("", False),
        ("", False),
    ]
    assert (episode.status, episode.counts) == ("done", {"real_calls": 6})


async def test_content_that_is_not_text_is_named(tmp_path):
    blocks = [
        text("Here:"),
        {"type": "image", "data": "AAAAAA==", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a.txt", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///b.txt", "text": "inside b"}},
        {"type": "resource", "resource": {"uri": "file:///c.bin", "blob": "AAA="}},
    ]
    (episode,) = await episodes(wayward(tmp_path), [say(*blocks)])
    assert said(episode)[0].split("\n") == [
        "Here:",
        "[image: image/png, 4 bytes]",
        "[audio: audio/wav, 3 bytes]",
        "[link: file:///a.txt]",
        "inside b",
        "[resource: file:///c.bin, 2 bytes]",
    ]


async def test_structured_content_is_kept_only_where_the_text_lacks_it(tmp_path):
    data = {"structuredContent": {"n": 1}}
    (episode,) = await episodes(
        wayward(tmp_path), [say(**data), say(text('{"n":1}'), **data), say(text("one"), **data)]
    )
    assert [(turn.observation, turn.structured) for turn in episode.turns] == [
        ('{"n": 1}', None),
        ('{"n":1}', None),
        ('one\n{"n": 1}', {"n": 1}),
    ]


async def test_text_that_cannot_be_sent_is_the_policys_mistake(tmp_path):
    (episode,) = await episodes(wayward(tmp_path), [run("'\ud800'"), run("1 + 1")])
    assert [turn.is_error for turn in episode.turns] == [True, False]


async def test_a_reply_that_is_not_mcp_fails_the_episode(tmp_path):
    (episode,) = await episodes(wayward(tmp_path), [("say", {"result": {"content": 7}})])
    assert (episode.status, episode.reward) == ("env_failure", None)


async def test_a_server_that_exits_at_start_fails_with_its_stderr(tmp_path):
    path = wayward(tmp_path, real={"command": ["python", "-c", "raise SystemExit('no licence ' + 'file')"]})
    (episode,) = await episodes(path, [])
    assert (episode.status, episode.reward) == ("env_failure", None)
    assert "while starting" in episode.failure
    assert "no licence file\n(exit status 1)" in episode.failure


async def test_a_server_that_never_answers_fails_with_its_stderr(tmp_path, stuck):
    command = ["sh", "-c", 'echo waiting for $((1 + 2)) locks >&2; touch "$0"; sleep 300', stuck]
    (episode,) = await episodes(wayward(tmp_path, real={"command": command, "timeout_s": 60}), [])
    assert "gave no answer in 60 s" in episode.failure
    assert "waiting for 3 locks" in episode.failure


@pytest.mark.parametrize(("tool", "stderr"), [("hang", "stuck on a lock"), ("crash", "out of memory")])
async def test_a_server_that_breaks_fails_one_episode_and_is_replaced(tmp_path, stuck, tool, stderr):
    path = wayward(tmp_path, real={"timeout_s": 60, "reuse": True})
    broken, following = await episodes(path, [PID, (tool, {"note": stuck})], [PID])
    assert (broken.status, broken.counts) == ("env_failure", {"real_calls": 2})
    assert f"on a call to {tool!r}" in broken.failure and stderr in broken.failure
    assert following.reward == 1 and said(following) != said(broken)


async def test_a_server_is_restarted_unless_the_scenario_says_that_it_can_be_reused(tmp_path):
    calls = [run("remembered.append(1) or remembered"), PID]
    first, second = map(said, await episodes(wayward(tmp_path), calls, calls))
    assert first[0] == second[0] == "[1]" and first[1] != second[1]

    real = {"reuse": True, "reset": {"name": "run", "arguments": {"code": "remembered.clear()"}}}
    first, second = map(said, await episodes(wayward(tmp_path, real=real), calls, calls))
    assert first == second


async def test_a_server_that_died_between_episodes_costs_none(tmp_path):
    scenario = load_scenario(wayward(tmp_path, real={"reuse": True}))
    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await environment.reset(make_task(scenario))
        pids = json.loads(
            (await environment.step(Call(*run("[signal.alarm(1) or os.getpid(), os.getppid()]")))).observation
        )
        assert not await asyncio.to_thread(survivors, pids)
        await asyncio.sleep(0.1)
        await environment.reset(make_task(scenario))
        assert (await environment.step(Call(*run("1 + 1")))).observation == "2"


async def test_a_server_with_an_abandoned_call_is_not_reused(tmp_path):
    scenario = load_scenario(wayward(tmp_path, real={"reuse": True}))
    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await environment.reset(make_task(scenario))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(environment.step(Call(*run("time.sleep(1) or remembered.append(1)"))), 0.2)
        await environment.reset(make_task(scenario))
        assert (await environment.step(Call(*run("remembered")))).observation == "[]"


async def test_two_environments_close_in_opening_order_and_from_other_tasks(tmp_path):
    scenario = load_scenario(wayward(tmp_path))
    environments, pids = [EnvironmentSpec(scenario, "real").build() for _ in range(2)], []
    for environment in environments:
        await asyncio.create_task(environment.reset(make_task(scenario)))
        pids.append(int((await asyncio.create_task(environment.step(Call(*PID)))).observation))
    await asyncio.create_task(environments[0].close())
    assert (await environments[1].step(Call(*PID))).observation == str(pids[1])
    await asyncio.create_task(environments[1].close())
    assert not survivors(pids, wait_s=0)


async def test_closing_ends_what_the_server_started_and_removes_its_folder(tmp_path):
    path = wayward(tmp_path, real={"env": {"WORKDIR": "{workdir}"}})
    (episode,) = await episodes(path, [run("be_stubborn()"), run("os.environ['WORKDIR'].encode().hex()")])
    assert not survivors([int(said(episode)[0])])
    assert not Path(bytes.fromhex(said(episode)[1]).decode()).parent.exists()


def test_nothing_outlives_a_host_that_is_killed(tmp_path, write):
    note = tmp_path / "note.json"
    facts = "[be_stubborn(), os.getpid(), os.getppid(), os.environ['WORKDIR']]"
    script = write("calls.jsonl", json.dumps({"name": "hang", "arguments": {"note": str(note), "code": facts}}))
    path = wayward(tmp_path, real={"env": {"WORKDIR": "{workdir}"}})
    with subprocess.Popen([sys.executable, "-m", "simrl", "play", path, "--env", "real", "--calls", script]) as host:
        while not (note.exists() and note.read_text()):
            with pytest.raises(subprocess.TimeoutExpired):
                host.wait(0.05)
        host.kill()
    *pids, workdir = json.loads(note.read_text())
    assert not survivors(pids)
    assert not Path(workdir).parent.exists()


async def test_a_server_gets_the_secrets_that_are_named_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "s3cret-token")
    monkeypatch.setenv("OTHER_KEY", "not for the server")
    path = wayward(tmp_path, real={"env": {"TOKEN": {"from_env": "TRACKER_TOKEN"}, "PORT": 8080, "DEBUG": True}})
    look = run("[os.environ.get(name) for name in ('TOKEN', 'PORT', 'DEBUG', 'OTHER_KEY')]")
    (episode,) = await episodes(path, [look, ("crash", {})])
    assert json.loads(said(episode)[0]) == ["$TRACKER_TOKEN", "8080", "true", None]
    assert "with the token $TRACKER_TOKEN" in episode.failure
    assert "s3cret" not in episode.failure + load_scenario(path).model_dump_json()


async def test_a_command_runs_on_this_interpreter_beside_the_file_that_names_it(tmp_path, write, monkeypatch):
    write("base/server.py", Path(WAYWARD).read_text())
    wayward(tmp_path / "base", real={"command": ["python", "server.py"]})
    write("child.yaml", "extends: base/wayward.json\nreal: {timeout_s: 20}")
    monkeypatch.chdir(tmp_path)
    scenario = load_scenario("child.yaml")
    monkeypatch.chdir("/")
    (episode,) = await episodes(scenario, [run("sys.executable"), run("os.getcwd()")])
    assert said(episode) == [sys.executable, str(tmp_path / "base")]


async def test_a_refused_call_never_reaches_the_server(tmp_path):
    busy = {"name": "busy", "on_calls": [1], "effect": {"kind": "error"}}
    lost = {"name": "lost", "on_calls": [2], "executes": True, "effect": {"kind": "timeout"}}
    scenario = load_scenario(wayward(tmp_path, perturbations=[busy, lost]))
    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await environment.reset(make_task(scenario))
        turns = [await environment.step(Call(*run(f"remembered.append({n}) or remembered"))) for n in (1, 2, 3)]
    assert [(turn.is_error, turn.truth) for turn in turns] == [(True, None), (True, "[2]"), (False, None)]
    assert turns[2].observation == "[2, 3]"


async def test_tools_are_listed_from_every_page_as_sent_and_none_is_called(tmp_path):
    path = wayward(tmp_path, real={"env": {"CALL_LOG": str(tmp_path / "called")}})
    schema = {"type": "object", "properties": {"n": {"type": "integer", "default": None, "x-unit": "ms"}}}
    assert await list_tools(load_scenario(path).real) == [
        {"name": f"tool_{n}", "inputSchema": schema} for n in range(3)
    ]
    assert not (tmp_path / "called").exists()


async def test_a_server_that_refuses_the_handshake_is_reached_without_one(tmp_path):
    path = wayward(tmp_path, real={"env": {"MODERN_ONLY": 1}})
    (episode,) = await episodes(path, [say(text("hello"), resultType="complete")])
    assert (episode.failure, said(episode)) == (None, ["hello"])


@pytest.mark.parametrize(
    ("reply", "reward", "failure"),
    [
        ({"files": {"/workspace/a.txt": "new"}}, 1, None),
        ({"files": {"a.txt": "old"}}, 0, None),
        ({"version": 3}, None, "real.snapshot: no reply holds 'files'; they hold: version"),
        ({"files": {"../a.txt": ""}}, None, "real.snapshot: '../a.txt' must be a path inside /workspace"),
    ],
)
async def test_files_can_be_read_back_by_a_snapshot(tmp_path, reply, reward, failure):
    real = {"snapshot": {"name": "run", "arguments": {"code": repr(reply)}}}
    (episode,) = await episodes(wayward(tmp_path, real=real, checks=[{"file": "a.txt", "equals": "new"}]), [])
    assert (episode.reward, episode.failure) == (reward, failure)


async def test_an_endless_line_ends_the_server_and_a_long_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr("simrl.envs.backends.mcp_connection.MAX_MESSAGE_BYTES", 2**20)
    endless = run("all(sys.stdout.write('x' * 4096) for _ in iter(int, 1))")
    (episode,) = await episodes(wayward(tmp_path), [*[run("'x' * 900_000")] * 2, endless])
    assert len(episode.turns) == 2 and "over the limit of 1 MiB" in episode.failure


def test_a_secret_that_the_server_echoes_stays_out_of_traces(tmp_path, monkeypatch, write, cli):
    monkeypatch.setenv("TRACKER_TOKEN", "s3cret/token")
    path = wayward(tmp_path, real={"env": {"TOKEN": {"from_env": "TRACKER_TOKEN"}}})
    calls = write("calls.jsonl", json.dumps({"name": "run", "arguments": {"code": "os.environ['TOKEN']"}}))
    assert cli("record", path, "--calls", calls, "--out", tmp_path / "t.jsonl").code == 0
    assert "s3cret" not in (written := (tmp_path / "t.jsonl").read_text()) and "$TRACKER_TOKEN" in written
