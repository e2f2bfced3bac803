import json
import threading
from pathlib import Path

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.envs.backends import check_real_training, http_client, real_system
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script
from tests.real_servers import episodes, no_process_left, said, survivors  # noqa: F401
from tests.rest_servers import api  # noqa: F401
from tests.servers import reserved_port

# ruff: noqa: F811
pytestmark = pytest.mark.slow

NOTES = ["python", "-S", str(Path(__file__).with_name("notes_server.py"))]
LIST, ADD = ("list", {}), ("add", {"body": {"text": "second"}})
ABOUT = ("get", {"id": "about"})
COUNT = {"sql": "SELECT count(*) FROM notes", "equals": 2}


def taking(**properties):
    return {"type": "object", "properties": properties}


TOOLS = [
    {"name": "list", "read_only": True, "http": "GET /notes"},
    {
        "name": "get",
        "read_only": True,
        "parameters": taking(id={}, q={}, etag={}),
        "http": {"method": "GET", "path": "/{id}", "parameters": {"etag": {"in": "header", "name": "If-None-Match"}}},
    },
    {"name": "add", "read_only": False, "parameters": taking(body={}), "http": "POST /notes"},
    {
        "name": "close",
        "read_only": False,
        "parameters": taking(body=taking(ids={"type": "array"})),
        "http": "POST /close",
    },
]


@pytest.fixture
def notes(tmp_path):
    def notes(http, *, checks=({"called": "list"},), real=(), **keys):
        (tmp_path / "base.json").write_text(
            json.dumps(
                {
                    "tools": TOOLS,
                    "state": {"tables": {"notes": [{"id": 1, "text": "first"}]}},
                    "tasks": [{"id": "try", "prompt": "Try it.", "checks": list(checks)}],
                    "real": {"http": http} | dict(real),
                }
            )
        )
        (tmp_path / "notes.json").write_text(json.dumps({"extends": "base.json"} | keys))
        return load_scenario(tmp_path / "notes.json")

    return notes


@pytest.fixture
def started(notes):
    def started(*, checks=(COUNT,), keys=(), **real):
        usual = {"command": [*NOTES, "{port}", "{database}"], "env": {"TOKEN": "{token}"}}
        usual["headers"] = {"Authorization": "{token}"}
        return notes("http://127.0.0.1:{port}", checks=checks, real=usual | real, **dict(keys))

    return started


def read(episode):
    return list(map(json.loads, said(episode)))


async def perturbed(scenario, *calls, kind="real"):
    task = make_task(scenario).under(scenario.perturbations)
    EnvironmentSpec(scenario, kind).check(scenario.perturbations)
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        return await run_episode(environment, ScriptedAgent(Script(tuple(Call(*call) for call in calls))), task)


async def test_the_policy_sees_the_status_and_the_headers_that_matter(api, notes):
    replies = {
        "/v1/ok": (200, {"a": "é"}, {"ETag": '"v1"', "X-Total-Count": "55", "Set-Cookie": "s=1", "X-Trace": "x"}),
        "/v1/busy": (429, b"slow down", {"Retry-After": "7"}),
        "/v1/broken": (500, b"<html>", {}),
        "/v1/version": (200, b"1.10", {"Content-Type": "text/plain"}),
        "/v1/latin": (200, b"caf\xe9", {"Content-Type": "text/plain"}),
        "/v1/empty": (204, b"", {}),
        "/v1/image": (200, b"\x89PNG\0", {"Content-Type": "image/png"}),
    }
    server = api(lambda request: replies[request.target])
    (episode,) = await episodes(notes(f"{server.url}/v1/"), [("get", {"id": path[4:]}) for path in replies])
    assert read(episode) == [
        {"status": 200, "headers": {"ETag": '"v1"', "X-Total-Count": "55"}, "body": {"a": "é"}},
        {"status": 429, "headers": {"Retry-After": "7"}, "body": "slow down"},
        {"status": 500, "body": "<html>"},
        {"status": 200, "body": "1.10"},
        {"status": 200, "body": "caf\ufffd"},
        {"status": 204},
        {"status": 200, "body": "[image/png, 5 bytes]"},
    ]
    assert [turn.is_error for turn in episode.turns] == [False, True, True, False, False, False, False]
    assert episode.status == "done" and not any(request.headers["Cookie"] for request in server.received)


async def test_a_success_is_trimmed_to_the_chosen_fields_and_an_error_is_not(api, notes):
    rows = [{"text": "t", "id": 1, "tags": [{"name": "a", "color": "red"}], "owner": None, "url": "long"}]
    replies = iter([(200, rows), (404, {"message": "gone"})])
    route = {"method": "GET", "path": "/notes", "fields": ["id", "tags.name", "owner.login", "absent"]}
    scenario = notes(api(lambda _: next(replies)).url, tools=[{"name": "list", "http": route}])
    (episode,) = await episodes(scenario, [LIST, LIST])
    assert [reply["body"] for reply in read(episode)] == [
        [{"id": 1, "tags": [{"name": "a"}], "owner": None}],
        {"message": "gone"},
    ]


async def test_an_argument_stays_an_argument(api, notes):
    other, server = api(), api()
    host = other.url.removeprefix("http://")
    (episode,) = await episodes(
        notes(f"{server.url}/v1"),
        [
            ("get", {"id": "a/b?c=1#d", "q": "x&admin=1", "Host": host, "body": "x"}),
            ("get", {"id": f"//{host}/"}),
            ("get", {"id": "a HTTP/1.1\r\nX-Extra: 1"}),
            ("get", {"id": ".."}),
            ("get", {"id": "a", "etag": "v\r\nX-Extra: 1"}),
        ],
    )
    assert [request.target for request in server.received] == [
        "/v1/a%2Fb%3Fc%3D1%23d?q=x%26admin%3D1",
        f"/v1/%2F%2F{host.replace(':', '%3A')}%2F",
        "/v1/a%20HTTP%2F1.1%0D%0AX-Extra%3A%201",
    ]
    assert not other.received and not any(request.headers["X-Extra"] or request.body for request in server.received)
    assert [turn.observation.startswith("Invalid arguments") for turn in episode.turns] == [False] * 3 + [True] * 2


async def test_a_redirect_is_shown_and_not_followed(api, notes):
    other = api()
    (episode,) = await episodes(notes(api(lambda _: (307, b"", {"Location": other.url})).url), [ADD])
    assert read(episode) == [{"status": 307, "headers": {"Location": other.url}}]
    assert episode.turns[0].is_error and not other.received


async def test_secrets_are_sent_and_never_shown(api, notes, monkeypatch, caplog):
    monkeypatch.setenv("NOTES_KEY", "s3cret/key+1")
    caplog.set_level("INFO")
    server = api(lambda request: (200, [request.target, request.headers["If-None-Match"]]))
    secret = {"from_env": "NOTES_KEY"}
    scenario = notes(server.url, real={"headers": {"if-none-match": secret}, "query": {"key": secret}})
    (episode,) = await episodes(scenario, [("get", {"id": 1, "etag": "mine"})])
    assert server.received[0].target == "/1?key=s3cret%2Fkey%2B1"
    assert read(episode)[0]["body"] == ["/1?key=$NOTES_KEY", "$NOTES_KEY"] and "s3cret" not in caplog.text


async def test_a_secret_in_the_state_that_is_read_back_stays_out_of_the_grade(api, notes, started, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", key := "sk_live_abcdef123456")
    secret, checks = {"from_env": "NOTES_KEY"}, [{"sql": "SELECT text FROM notes", "equals": "none"}]
    server = api(lambda request: (200, [{"id": 1, "text": f"by {request.headers['X-Key']}"}]))
    by_requests = notes(server.url, checks=checks, real={"headers": {"X-Key": secret}, "snapshot": "list"})
    by_database = started(checks=checks, env={"TOKEN": secret}, headers={"Authorization": secret})
    for scenario in (by_requests, by_database):
        (episode,) = await episodes(scenario, [("add", {"body": {"text": f"by {key}"}})])
        assert "by $NOTES_KEY" in episode.grade.reasons[0] and "sk_live" not in repr(episode.grade)


async def test_a_value_that_the_task_itself_holds_is_left_in_the_state(api, notes, monkeypatch):
    monkeypatch.setenv("PROJECT", "project-4711")
    rows = [{"id": 1, "text": "project-4711"}]
    real = {"headers": {"X-Project": {"from_env": "PROJECT"}}, "snapshot": "list"}
    checks = [{"unchanged": "SELECT * FROM notes"}]
    scenario = notes(api(lambda _: (200, rows)).url, checks=checks, real=real, state={"tables": {"notes": rows}})
    assert (await episodes(scenario, []))[0].reward == 1


async def test_a_dead_server_is_a_failure_of_the_environment(notes):
    with reserved_port() as port:
        (episode,) = await episodes(notes(f"http://127.0.0.1:{port}"), [LIST])
    assert (episode.status, episode.reward) == ("env_failure", None)
    assert f"the real server (http://127.0.0.1:{port}) failed" in episode.failure


async def test_a_server_that_hangs_up_gets_the_call_once_and_serves_the_next_episode(api, notes):
    server = api(lambda request: None if request.method == "POST" else (200, []))
    lost, sound = await episodes(notes(server.url), [ADD], [LIST])
    assert (lost.status, sound.reward, len(server.received)) == ("env_failure", 1, 2)


async def test_a_server_that_never_answers_or_never_stops_is_a_failure(api, notes, monkeypatch):
    released = threading.Event()
    silent = api(lambda _: released.wait() and None)
    (episode,) = await episodes(notes(silent.url, real={"timeout_s": 0.05}), [LIST])
    released.set()
    assert "gave no answer in 0.05 s (real.timeout_s) on a call to 'list'" in episode.failure
    monkeypatch.setattr(http_client, "MAX_REPLY_BYTES", 2**20)
    (episode,) = await episodes(notes(api(lambda _: (200, b"x" * (2**20 + 1))).url), [LIST])
    assert "sent over 1 MiB in one reply" in episode.failure


async def test_calls_reset_the_state_and_read_every_page_of_it_back(api, notes):
    other, rows = api(), []

    def script(request):
        if request.target == "/admin/notes?wipe=true":
            rows[:] = json.loads(request.body)
        elif request.method == "POST":
            rows.append({"id": len(rows) + 1, "seen": "now"} | json.loads(request.body))
        else:
            page = int(request.target.removeprefix("/notes").removeprefix("?page=") or 0)
            more = {"Link": f'<{other.url}/elsewhere?page={page + 1}>; rel="next"'} if rows[page + 1 :] else {}
            return 200, rows[page : page + 1], more
        return 204, b""

    reset = {"name": "PUT /admin/notes", "arguments": {"wipe": True, "body": "{notes}"}}
    scenario = notes(api(script).url, checks=[COUNT], real={"reset": reset, "snapshot": "list"})
    check_real_training(scenario)
    assert [episode.reward for episode in await episodes(scenario, [ADD], [], [ADD])] == [1, 0, 1]
    assert not other.received


async def test_a_reset_that_is_refused_fails_the_episode(api, notes):
    (episode,) = await episodes(notes(api(lambda _: (403, ["no"])).url, real={"reset": "POST /reset"}), [LIST])
    assert """real.reset: 'POST /reset' answered with an error: {"status": 403""" in episode.failure


@pytest.mark.parametrize(
    ("effect", "body"),
    [
        ({"kind": "incomplete"}, {"items": [{"id": 1}, {"id": 2}], "incomplete": True}),
        (
            {"kind": "edit", "rename": {"id": "uid", "status": "phase"}, "drop": ["body"]},
            [{"uid": n} for n in range(1, 5)],
        ),
    ],
)
async def test_a_fault_changes_the_body_and_keeps_the_status(api, notes, effect, body):
    server = api(lambda _: (200, [{"id": n} for n in range(1, 5)]))
    episode = await perturbed(notes(server.url, perturbations=[{"name": "f", "effect": effect}]), LIST)
    assert read(episode) == [{"status": 200, "body": body}]


async def test_an_edit_leaves_a_reply_with_no_body_alone(api, notes):
    scenario = notes(api(lambda _: (204, b"")).url, perturbations=[{"include": "renamed_fields", "probability": 1}])
    assert read(await perturbed(scenario, ADD)) == [{"status": 204}]


async def test_another_actors_sql_reaches_a_started_server(started):
    rival = {"name": "rival", "effect": {"kind": "interfere", "sql": "UPDATE notes SET text = 'theirs'"}}
    episode = await perturbed(started(keys={"perturbations": [rival]}), ADD)
    assert read(episode)[0]["body"] == ["theirs", "second"]


@pytest.mark.parametrize("body", [[1, 2, 3, 4], {"items": [1, 2, 3, 4]}])
async def test_the_pagination_pack_pages_a_body(api, notes, body):
    scenario = notes(api(lambda _: (200, body)).url, perturbations=[{"include": "pagination", "probability": 1}])
    first = (await perturbed(scenario, LIST)).turns[0]
    (further,) = scenario.perturbations[0].effect.recovery(first)
    episode = await perturbed(scenario, LIST, (further.name, further.arguments))
    assert [reply["body"]["items"] for reply in read(episode)] == [[1, 2, 3], [4]]


async def test_the_batch_pack_finds_the_list_inside_a_body(api, notes):
    server = api()
    scenario = notes(server.url, perturbations=[{"include": "partial_batches", "probability": 1}])
    episode = await perturbed(scenario, ("close", {"body": {"ids": [1, 2, 3, 4, 5]}}))
    failed, sent = read(episode)[0]["failed"], json.loads(server.received[0].body)["ids"]
    assert len(failed) == 2 and sorted(failed + sent) == [1, 2, 3, 4, 5]
    assert scenario.perturbations[0].effect.recovery(episode.turns[0]) == (Call("close", {"body": {"ids": failed}}),)


async def test_a_twin_of_sql_answers_in_the_servers_form(notes):
    get = {"name": "get", "sql": "SELECT * FROM notes WHERE id = :id", "reply": "row", "http": {"fields": ["text"]}}
    tools = [get, *({"name": name, "remove": True} for name in ("add", "close")), {"name": "list", "sql": "SELECT 1"}]
    calls = [("get", {"id": value}) for value in (1, 2, "..")]
    (episode,) = await episodes(notes("http://127.0.0.1:1", tools=tools), calls, kind="grounded")
    assert said(episode)[:2] == ['{"status": 200, "body": {"text": "first"}}', '{"status": 404, "body": "not found"}']
    assert said(episode)[2].startswith("Invalid arguments for get: id: it is part of the path")


@pytest.mark.parametrize("reuse", [False, True])
async def test_a_started_server_gets_each_episodes_state_and_ends_with_simrl(started, reuse, monkeypatch):
    monkeypatch.setenv("PRIVATE", "mine")
    scenario = started(reuse=reuse, ready="/health")
    check_real_training(scenario)
    both = await episodes(scenario, [ADD, ABOUT], [ADD, ABOUT])
    assert [(read(episode)[0]["body"], episode.reward) for episode in both] == [(["first", "second"], 1)] * 2
    first, second = (read(episode)[1]["body"] for episode in both)
    assert (first["pid"] == second["pid"]) == reuse and not survivors([first["pid"], second["pid"]])
    assert (first["checks"], first["url"]) == (3, "http://localhost/notes") and "PRIVATE" not in first["env"]


async def test_a_started_server_that_dies_is_quoted_and_replaced(started):
    lost, sound = await episodes(started(reuse=True), [("get", {"id": "crash"})], [ADD])
    assert (lost.status, sound.reward) == ("env_failure", 1) and "out of ink" in lost.failure


async def test_commands_load_and_dump_a_state_that_the_server_keeps_itself(started):
    own = "{scratch}/own.db"
    load, dump = [*NOTES, "copy", "{database}", own], [*NOTES, "copy", own, "{database}"]
    scenario = started(command=[*NOTES, "{port}", own], load=load, dump=dump, reuse=True)
    assert [episode.reward for episode in await episodes(scenario, [ADD], [], [ADD])] == [1, 0, 1]
    with pytest.raises(InputError, match=r"cannot be read from the real server; .* as real.dump"):
        check_real_training(started(command=[*NOTES, "{port}", own], load=load))


@pytest.mark.parametrize(
    ("real", "cause"),
    [
        (
            {"command": ["python", "-c", "exit('no config')", "{port}"]},
            "exited while starting. Its output ends:\nno co",
        ),
        ({"command": ["python", "-c", "input()", "{port}"], "timeout_s": 0.1}, "was not ready in 0.1 s"),
        ({"load": ["python", "-c", "exit('no table')"]}, "real.load ended with status 1. Its output ends:\nno table"),
    ],
)
async def test_a_server_that_cannot_be_set_up_says_why(started, real, cause):
    (episode,) = await episodes(started(**real), [ADD])
    assert episode.status == "env_failure" and cause in episode.failure


@pytest.mark.parametrize(
    ("http", "real", "keys", "cause"),
    [
        ("127.0.0.1:1", {}, {}, "http must start with http://"),
        ("http://127.0.0.1:1?key=1", {}, {}, "put what every request needs under query"),
        ("http://127.0.0.1:{port}", {}, {}, "add its command"),
        ("http://127.0.0.1:1", {"command": ["x", "{port}"]}, {}, "http must start with http://127.0.0.1:{port}"),
        ("http://127.0.0.1:{port}", {"command": ["x"]}, {}, "tell the server where to listen"),
        ("http://127.0.0.1:1", {"load": ["no-such-program"]}, {}, "real.load: there is no program"),
        ("http://127.0.0.1:1", {"reset": "wipe"}, {}, "'wipe' is neither a tool nor a request"),
        ("http://127.0.0.1:1", {"query": {"k": {"from_env": "UNSET_KEY"}}}, {}, "UNSET_KEY is not set"),
        ("http://127.0.0.1:1", {}, {"tools": [{"name": "zzz"}]}, "tool 'zzz' names no request"),
        ("http://127.0.0.1:1", {}, {"tools": [{"name": "get", "http": "GET /{idd}"}]}, "did you mean 'id'"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_request(notes, http, real, keys, cause):
    with pytest.raises(InputError) as refusal:
        real_system(notes(http, real=real, **keys)).check()
    assert cause in str(refusal.value)


def test_a_running_server_takes_one_episode_at_a_time_and_no_training_without_a_reset(notes):
    system = real_system(notes("http://ann:pw@127.0.0.1:1"))
    assert system.capacity == 1 and "pw" not in system.describe()
    with pytest.raises(InputError, match="would share its state"):
        system.check_training()
