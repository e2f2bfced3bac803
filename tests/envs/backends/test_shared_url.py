import json
import socket
import threading
import time

import pytest
import uvicorn
from mcp.server import MCPServer
from starlette.responses import PlainTextResponse

from simrl import EnvironmentSpec, InputError, load_scenario
from simrl.envs.backends import check_real_training, real_system
from simrl.envs.backends.mcp_system import list_tools
from tests.real_servers import episodes, said

pytestmark = pytest.mark.slow

TOKEN = "s3cret-token"
CLOSE = ("close_issues", {"ids": [1, 2, 3, 4, 5]})
LIST = ("list_issues", {"label": "bug"})


class Service:
    """A tracker over streamable HTTP, whose state only its tools can reach."""

    def __init__(self):
        self.issues = []
        self.status = None
        server = MCPServer("tracker", log_level="CRITICAL")
        for tool in (self.list_issues, self.close_issues, self.load, self.dump, self.rows, self.fail_from_now):
            server.tool()(tool)
        self._app = server.streamable_http_app()

    def list_issues(self, label: str) -> str:
        return json.dumps([i["id"] for i in self.issues if (i["label"], i["state"]) == (label, "open")])

    def close_issues(self, ids: list[int]) -> str:
        self.issues = [issue | {"state": "closed"} if issue["id"] in ids else issue for issue in self.issues]
        return "closed"

    def load(self, issues: list[dict]) -> str:
        self.issues = issues
        return "loaded"

    def dump(self) -> str:
        return json.dumps({"issues": [issue | {"seen_at": time.time()} for issue in self.issues], "version": 3})

    def rows(self) -> list[dict]:
        return self.issues

    def fail_from_now(self) -> str:
        self.status = 503
        return "failing"

    async def __call__(self, scope, receive, send):
        allowed = dict(scope.get("headers", [])).get(b"authorization") == f"Bearer {TOKEN}".encode()
        status = scope["type"] == "http" and (self.status if allowed else 401)
        await (PlainTextResponse("no", status) if status else self._app)(scope, receive, send)


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", TOKEN)
    server = uvicorn.Server(uvicorn.Config(Service(), interface="asgi3", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.fixture
def shared(tracker, url):
    def shared(more="", **changes):
        real = {
            "url": url,
            "headers": {"Authorization": {"from_env": "TRACKER_TOKEN", "prefix": "Bearer "}},
            "reset": {"name": "load", "arguments": {"issues": "{issues}"}},
            "snapshot": "dump",
        }
        return load_scenario(tracker(f"real: {json.dumps(real | changes)}\n{more}"))

    return shared


@pytest.mark.parametrize("snapshot", ["dump", {"name": "rows"}, [{"name": "rows", "table": "issues"}]])
async def test_a_url_is_reset_and_read_back_by_the_calls_that_the_scenario_names(shared, snapshot):
    scenario = shared(snapshot=snapshot)
    real_system(scenario).check()
    check_real_training(scenario)
    solved, idle, careless = await episodes(scenario, [CLOSE, LIST], [LIST], [CLOSE, ("close_issues", {"ids": [6]})])
    assert (said(solved), said(idle)) == (["closed", "[]"], ["[1, 2, 3, 4, 5]"])
    assert [solved.reward, idle.reward, careless.reward] == [1, 0, 0]
    assert solved.counts == {"real_calls": 2, "real_upkeep_calls": 2}
    assert EnvironmentSpec(scenario, "real").capacity == 1


async def test_a_snapshot_that_leaves_out_a_table_fails_rather_than_passing_it_as_unchanged(shared):
    (episode,) = await episodes(shared("state: {tables: {teams: [{id: 1}]}}"), [CLOSE])
    assert episode.failure == "real.snapshot: no reply holds 'teams'; they hold: issues, version"


async def test_a_reset_that_is_refused_fails_the_episode(shared):
    (episode,) = await episodes(shared(reset="wipe"), [CLOSE])
    assert episode.failure.startswith("real.reset: 'wipe' answered with an error") and not episode.turns


async def test_a_wrong_token_is_a_failure_that_names_the_status(shared, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "expired-token")
    (episode,) = await episodes(shared(), [CLOSE])
    assert "HTTP 401" in episode.failure and "expired-token" not in episode.failure


async def test_an_outage_is_a_failure_and_not_an_observation(shared):
    (episode,) = await episodes(shared("tools: [{name: fail_from_now}]"), [("fail_from_now", {}), CLOSE])
    assert episode.status == "env_failure" and "on a call to 'close_issues': HTTP 503" in episode.failure


async def test_an_address_where_nothing_listens_is_a_failure(shared):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        (episode,) = await episodes(shared(url=f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp?key=abc"), [])
    assert "/mcp) failed while starting" in episode.failure


async def test_tools_are_listed_over_http(shared):
    assert [tool["name"] for tool in await list_tools(shared().real)][:2] == ["list_issues", "close_issues"]


def test_training_on_a_url_with_no_reset_is_refused_unless_the_user_opts_in(tracker):
    scenario = load_scenario(tracker("real:\n  url: http://ann:pw@127.0.0.1/mcp?key=abc\n  snapshot: dump"))
    real_system(scenario).check()
    assert real_system(scenario).describe().startswith("real: the MCP server `http://127.0.0.1/mcp`, never reset")
    with pytest.raises(InputError, match=r"tracker.yaml:3: episodes on this url would share.*train_without_reset"):
        check_real_training(scenario)
    opted_in = tracker("real: {url: 'http://127.0.0.1/mcp', snapshot: dump, train_without_reset: true}")
    check_real_training(load_scenario(opted_in))
