"""`environment: FILE.py:NAME`, and examples/terse.yaml with its terse.py."""

import asyncio
import json
from pathlib import Path

import pytest

from simrl import Call, EnvironmentFailure, EnvironmentSpec, InputError, load_scenario, make_task
from simrl.envs.own_environment import OwnEnvironment
from simrl.testing import check_environment

ROOT = Path(__file__).parents[2]
TERSE = ROOT / "examples/terse.py"
LONG = ("long", {})


@pytest.fixture
def wrapped(tracker, write):
    """wrapped(method) is the path of a scenario whose environment is `Terse` with that method."""

    def wrapped(method="pass", more=""):
        write("terse.py", TERSE.read_text())
        write("own.py", f"import asyncio, sys, simrl\nfrom terse import Terse\nclass Own(Terse):\n  {method}")
        long = "tools: [{name: long, sql: SELECT hex(zeroblob(500))}]"
        return tracker(f"environment: own.py:Own\nreal: {{stand_in: true}}\n{long}\n{more}")

    return wrapped


async def test_the_example_is_the_documented_wrapper_and_keeps_the_rules():
    assert TERSE.read_text().partition("class Terse")[2] in (ROOT / "docs/python-api.md").read_text()
    spec = EnvironmentSpec(load_scenario(ROOT / "examples/terse.yaml"))
    assert spec.describe().endswith("own environment, Terse")
    await check_environment(spec.build, make_task(spec.scenario))


@pytest.mark.parametrize("env", ["grounded", "real"])
def test_play_and_record_run_it(wrapped, cli, write, tmp_path, env):
    arguments = (wrapped(), "--env", env, "--calls", write("calls.jsonl", '{"name": "long"}'))
    assert len(cli("play", *arguments, "--json").json["turns"][0]["observation"]) == 200
    cli("record", *arguments, "--out", tmp_path / "t.jsonl")
    assert len(json.loads((tmp_path / "t.jsonl").read_text())["messages"][-1]["content"]) == 200


def test_check_goes_by_its_grade(wrapped, cli):
    assert cli("check", wrapped()).code == 0
    result = cli("check", wrapped("async def grade(self, answer): return simrl.Grade(1, True)"))
    assert (result.code, "doing nothing passes" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("method", "failure"),
    [
        ("def __init__(self): pass", "failed in starting"),
        ("async def step(self, call): 1 / 0", "own.py:4: ZeroDivisionError"),
        ("async def step(self, call): sys.exit()", "own.py:4: RuntimeError: it called sys.exit()"),
        ("async def step(self, call): return 'text'", "step must return a simrl.Turn"),
        ("async def step(self, call): return simrl.Turn('a', {1}, '')", "only JSON"),
        ("async def step(self, call): raise simrl.EnvironmentFailure('down')", "down"),
        ("async def step(self, call): await self.inner.step(call); await asyncio.sleep(60)", "still running"),
        (
            "async def step(self, call):\n    await self.inner.step(call)\n    while True: pass",
            "own.py:6: TimeoutError",
        ),
        ("async def grade(self, answer): return simrl.Grade(float('inf'), True)", "finite numbers"),
    ],
)
async def test_one_that_misbehaves_fails_the_episode(wrapped, play, method, failure):
    episode = await play(wrapped(method, "limits: {python_s: 0.2}"), LONG)
    assert episode.reward is None and failure in episode.failure


async def test_the_inner_environment_may_take_its_time_and_is_always_closed(wrapped, fast_forward):
    class Slow:
        is_closed = False

        async def reset(self, task):
            fast_forward(3600)
            await asyncio.sleep(0.01)

        async def step(self, call):
            raise EnvironmentFailure("as it was")

        async def close(self):
            self.is_closed = True

    scenario, slow = load_scenario(wrapped("async def close(self): 1 / 0")), Slow()
    environment = OwnEnvironment(scenario.environment, slow, scenario.limits.python)
    await environment.reset(make_task(scenario))
    with pytest.raises(EnvironmentFailure, match=r"^as it was$"):
        await environment.step(Call(*LONG))
    await environment.close()
    assert slow.is_closed


def test_a_name_that_is_not_there_is_refused_at_load(wrapped, tracker):
    wrapped()
    with pytest.raises(InputError, match="did you mean 'Own'"):
        load_scenario(tracker("environment: own.py:Owm"))
