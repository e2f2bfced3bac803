import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from simrl import load_scenario, make_task
from simrl.worlds.world import read_world
from tests.servers import ScriptedServer, error, in_turn
from tests.themes import ORCHARDS, orchards


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_worlds_are_the_same_on_any_number_of_cores_and_seeds_share_none(cli, tmp_path):
    for name, seed, jobs in (("a", 0, 1), ("b", 0, 2), ("c", 1, 1)):
        result = cli(
            "world",
            "build",
            "tiny_fleet",
            "--count",
            40,
            "--seed",
            seed,
            "--jobs",
            jobs,
            "--out",
            tmp_path / name,
            "--json",
        )
        assert (result.json["worlds"], result.json["questions"]) == (40, 160)
    a, b, c = (contents(tmp_path / name) for name in "abc")
    assert a == b and len(set(a.values()) | set(c.values())) == 80


def test_a_build_may_be_repeated_but_replaces_nothing_else_unasked(cli, tmp_path):
    build = ("world", "build", "tiny_fleet", "--out", tmp_path)
    assert cli(*build).code == cli(*build).code == 0
    (path,) = tmp_path.iterdir()
    path.write_text("mine")
    assert (cli(*build).code, path.read_text()) == (2, "mine")
    assert cli(*build, "--force").code == 0 and read_world(path).number == 0


def test_a_theme_that_fails_in_a_worker_is_reported_at_its_line(cli, write, tmp_path):
    result = cli(
        "world",
        "build",
        write("t.yaml", orchards("crop > 0", "0 > 1")),
        "--count",
        20,
        "--jobs",
        2,
        "--out",
        tmp_path / "w",
    )
    assert result.code == 2 and "t.yaml:15: a row breaks" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_only_whole_worlds(tmp_path, stop):
    command = [sys.executable, "-m", "simrl", "world", "build", "tiny_fleet", "--count", "100000", "--out", tmp_path]
    # A shell starts background jobs, such as this test run may be, with SIGINT ignored.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=interruptible) as process:
        while len(list(tmp_path.glob("*.sqlite"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    worlds = [read_world(path) for path in tmp_path.glob("*.sqlite")]
    assert len(worlds) >= 5 and all(world.questions for world in worlds)


def test_a_person_can_browse_a_world(cli, tmp_path):
    cli("world", "build", "tiny_fleet", "--out", tmp_path)
    show = ("world", "show", next(tmp_path.iterdir()))
    assert cli(*show).out == cli("world", "show", "tiny_fleet").out and "boats (9 rows)" in cli(*show).out
    question = cli(*show, "--question", 1, "--json").json
    step = question["proof"][0]
    boat = next(row for row in cli(*show, "--table", "boats", "--json").json if step["url"].endswith(row["name"]))
    values = f"{boat['crew']} {boat['hull']}"
    assert values in cli(*show, "--page", step["url"]).out and values in cli(*show, "--search", step["query"]).out
    assert values not in cli(*show, "--search", step["query"], "--withhold").out
    for wrong in (
        ("--table", "boat"),
        ("--page", "x"),
        ("--question", 0),
        ("--withhold",),
        ("--page", "x", "--table", "y"),
    ):
        assert cli(*show, *wrong).code == 2


def draft(cli, tmp_path, script, *flags):
    with ScriptedServer(script) as server:
        return cli(
            "world", "draft", "Apple farms.", "--out", tmp_path / "apples.yaml", "--world-model", server.url, *flags
        ), server


def test_a_model_is_told_the_faults_of_its_draft_until_one_builds(cli, tmp_path):
    good = f"<think>```yaml\nno\n```</think>Here:\n```yaml\n{ORCHARDS}```\nEnjoy."
    result, server = draft(cli, tmp_path, in_turn(orchards("{height} m", "{hieght} m"), good))
    assert result.code == 0 and (tmp_path / "apples.yaml").read_text() == ORCHARDS
    assert (
        "Apple farms." in server.requests[0].last and "\napples.yaml:26: there is no column" in server.requests[1].last
    )
    assert draft(cli, tmp_path, good)[0].code == 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (f"database: secrets.db\n{ORCHARDS}", "unknown key 'database'"),
        ("I cannot.", "expected a mapping"),
        (error(400), "400"),
    ],
    ids=["names a file", "prose", "server error"],
)
def test_no_file_is_written_without_a_valid_draft(cli, tmp_path, reply, cause):
    result, _ = draft(cli, tmp_path, reply, "--attempts", 2)
    assert result.code == 1 and cause in result.err and not list(tmp_path.iterdir())


EVALUATION = {
    "required": ["city", "population"],
    "unique_columns": ["city"],
    "eval_pipeline": {"population": {"preprocess": ["extract_number"], "metric": ["number_near"], "criterion": 0.1}},
}


def widesearch(cli, write, *records):
    gold = write("gold/ws_1.csv", 'City,Population,Note\nØrby,"1,200",x\n').parent
    tasks = write("tasks.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return cli(
        "world", "widesearch", tasks, "--gold", gold, "--out", gold.parent / "out" / "wide.yaml"
    ), gold.parent / "out" / "wide.yaml"


@pytest.mark.parametrize("evaluation", [EVALUATION, json.dumps(EVALUATION)], ids=["object", "text"])
async def test_widesearch_tasks_become_the_test_tasks_of_a_scenario(cli, write, play, evaluation):
    query = "列出 cities:\n```markdown\n{data} {question}\n``` \u2028 \x85 \x7f 🙂 end"
    result, path = widesearch(
        cli, write, {"instance_id": "ws_1", "query": query, "evaluation": evaluation, "language": "zh"}
    )
    scenario = load_scenario(path)
    assert result.code == 0 and [(task.id, task.split) for task in scenario.tasks] == [
        ("seen", "train"),
        ("ws_1", "test"),
    ]
    assert make_task(scenario, "ws_1").prompt == query
    assert (await play(path, task="ws_1", answer="| city | population |\n|-|-|\n| ørby | 1250 |")).grade.success
    assert "no `state.world`" in (await play(path, ("web_search", {"query": "cities"}), task="ws_1")).failure


def test_every_faulty_widesearch_task_is_reported_at_its_line(cli, write):
    record = {"instance_id": "ws_1", "query": "q", "evaluation": EVALUATION}
    result, path = widesearch(
        cli, write, record | {"evaluation": {"required": ["town"]}}, record | {"instance_id": "ws_2"}, {}
    )
    assert result.code == 2 and not path.exists()
    assert all(
        text in result.err
        for text in (":1: the gold table has no column 'town'", ":2: there is no gold", ":3: the key")
    )
