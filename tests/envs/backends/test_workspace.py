import json

import pytest

from simrl import load_scenario
from simrl.envs.backends.workspace import Workspace
from tests.real_servers import episodes, no_process_left, run, said, wayward  # noqa: F401

FILES = {"env": {"WORKDIR": "{workdir}"}, "reuse": True}
TABLES = {"env": {"DATABASE": "{database}"}, "reuse": True}
NOTES = {"tables": {"notes": [{"id": 1, "text": "old"}]}}


def sql(statement):
    return ("sql", {"sql": statement})


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(load_scenario(wayward(tmp_path, real=FILES)).real)
    yield workspace
    workspace.remove()


@pytest.mark.parametrize("text", ["@", "@/a.txt", "cat @/a '@/b'", "file://@/a", "It is in @.", "a:@:b"])
def test_the_workspace_is_translated_both_ways(workspace, text):
    shown, sent = ({"paths": [text.replace("@", str(folder))], "n": 1} for folder in ("/workspace", workspace.workdir))
    assert workspace.to_server(shown) == sent
    assert workspace.to_policy(sent) == shown


@pytest.mark.parametrize(
    "text", ["/workspaces/a", "/home/ann/workspace", "./workspace", "/workspace-2", "/workspace.db"]
)
def test_other_paths_with_the_same_letters_are_left_alone(workspace, text):
    assert workspace.to_server(text) == text


@pytest.mark.slow
async def test_files_are_restored_for_each_episode_and_read_back(tmp_path):
    state = {"files": {"a/b.txt": "one\r\nsee /workspace/a", "empty": None, "gone.txt": ""}}
    checks = [
        {"file": "a/b.txt", "unchanged": True},
        {"file": "empty", "exists": True},
        {"file": "gone.txt", "exists": False},
        {"file": "new.txt", "equals": "at /workspace/new.txt"},
    ]
    calls = [
        run("sorted(str(path) for path in Path('/workspace').rglob('*'))"),
        run("Path('/workspace/a/b.txt').read_bytes().decode()"),
        run("os.remove('/workspace/gone.txt')"),
        run("Path('/workspace/new.txt').write_text('at /workspace/new.txt') and None"),
    ]
    first, second, idle = await episodes(wayward(tmp_path, real=FILES, state=state, checks=checks), calls, calls, [])
    assert json.loads(said(first)[0]) == [f"/workspace/{name}" for name in ("a", "a/b.txt", "empty", "gone.txt")]
    assert said(first)[1] == "one\r\nsee /workspace/a"
    assert said(first) == said(second)
    assert [first.reward, second.reward, idle.reward] == [1, 1, 0]


@pytest.mark.slow
async def test_links_are_neither_read_nor_cleared_through(tmp_path, write):
    kept = write("outside/kept.txt", "private")
    path = wayward(tmp_path, real=FILES, checks=[{"file": "link/kept.txt", "contains": "private"}])
    linked, _ = await episodes(path, [run(f"os.symlink({str(kept.parent)!r}, '/workspace/link')")], [])
    assert linked.reward == 0
    assert kept.read_text() == "private"


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
async def test_tables_are_restored_under_a_server_that_holds_them_open(tmp_path, journal):
    checks = [{"sql": "SELECT text FROM notes", "equals": ["old", "new"]}]
    calls = [
        sql("SELECT name FROM sqlite_master"),
        sql("SELECT text FROM notes"),
        sql(f"PRAGMA journal_mode = {journal}"),
        sql("INSERT INTO notes VALUES (2, 'new')"),
        sql("CREATE TABLE extra (id)"),
        run("os.getpid()"),
    ]
    first, second, idle = await episodes(wayward(tmp_path, real=TABLES, state=NOTES, checks=checks), calls, calls, [])
    assert said(first)[:2] == ['[["notes"]]', '[["old"]]']
    assert said(first) == said(second)
    assert [first.reward, second.reward, idle.reward] == [1, 1, 0]


@pytest.mark.slow
async def test_a_server_left_in_a_transaction_is_replaced(tmp_path):
    path = wayward(tmp_path, real=TABLES, state=NOTES)
    _, following = await episodes(path, [sql("BEGIN"), sql("DELETE FROM notes")], [sql("SELECT text FROM notes")])
    assert said(following) == ['[["old"]]']


@pytest.mark.slow
async def test_paths_in_rows_are_translated_without_firing_triggers(tmp_path):
    state = {
        "schema": "CREATE TABLE notes (text TEXT); CREATE TRIGGER t AFTER UPDATE ON notes BEGIN DELETE FROM notes; END",
        "tables": {"notes": [{"text": "/workspace/a"}]},
    }
    checks = [{"sql": "SELECT text FROM notes", "equals": ["/workspace/a", "/workspace/b"]}]
    path = wayward(tmp_path, real={"env": FILES["env"] | TABLES["env"]}, state=state, checks=checks)
    calls = [
        sql("SELECT text FROM notes WHERE text = '/workspace/a'"),
        sql("INSERT INTO notes VALUES ('/workspace/b')"),
    ]
    (episode,) = await episodes(path, calls)
    assert (said(episode)[0], episode.reward) == ('[["/workspace/a"]]', 1)


@pytest.mark.slow
async def test_a_database_that_the_server_ruined_fails_the_episode_and_not_the_next(tmp_path):
    ruin = run("Path(os.environ['DATABASE']).write_text('x' * 999)")
    ruined, following = await episodes(wayward(tmp_path, real=TABLES, state=NOTES), [ruin], [run("1")])
    assert ruined.failure == "cannot read the real server's state: file is not a database"
    assert following.reward == 1
