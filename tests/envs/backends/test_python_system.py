"""`real: {python: ...}`, and examples/own_backend.yaml with its own_backend.py."""

import json
import pickle
import shutil
from pathlib import Path
from textwrap import dedent, indent

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task
from simrl.envs.backends import check_real_training
from simrl.testing import check_environment
from tests.real_servers import episodes, said

EXAMPLE = Path(__file__).parents[3] / "examples/own_backend.yaml"
ADD = ("add", {})
COUNTER = """
import asyncio, sys
from simrl import Grade, Observation, State, ToolError

class Base:
    n = 0
    def reset(self, task):
        pass
    def call(self, call):
        self.n += 1
        return {"n": self.n}

class Counter(Base):
"""


@pytest.fixture
def counter(write):
    """counter(methods) is the path of a scenario on a backend that counts its calls."""

    def counter(methods, *, real=(), checks=(), **keys):
        write("counter.py", COUNTER + indent(dedent(methods).strip("\n"), "    "))
        task = {"id": "count", "prompt": "Count.", "checks": list(checks), "solution": [{"name": "add"}]}
        document = {"tools": [{"name": "add"}], "tasks": [task], "real": {"python": "counter.py:Counter"} | dict(real)}
        return write("counter.json", json.dumps(document | keys))

    return counter


async def test_the_example_keeps_the_rules_of_an_environment_where_its_files_are_gone(tmp_path):
    folder = shutil.copytree(EXAMPLE.parent, tmp_path / "gone")
    sent = pickle.dumps(EnvironmentSpec(load_scenario(folder / EXAMPLE.name), "real"))
    shutil.rmtree(folder)
    spec = pickle.loads(sent)
    check_real_training(spec.scenario)
    await check_environment(spec.build, make_task(spec.scenario))


def test_check_and_record_play_the_solutions_on_it(cli, tmp_path):
    assert cli("check", EXAMPLE, "--json").json["tasks"]["save"].startswith("verified")
    assert "successful: 2" in cli("record", EXAMPLE, "--episodes", 2, "--out", tmp_path / "t.jsonl").out


@pytest.mark.parametrize(("verdict", "problem"), [(True, "doing nothing passes"), (False, "the solution fails")])
def test_check_finds_a_grader_that_tells_nothing_apart(counter, cli, verdict, problem):
    result = cli("check", counter(f"def grade(self, answer): return {verdict}"))
    assert (result.code, problem in result.err) == (2, True)


async def test_faults_act_on_it_as_on_any_backend(counter):
    busy = {"name": "busy", "on_calls": [1], "effect": {"kind": "error"}}
    lost = {"name": "lost", "on_calls": [2], "executes": True, "effect": {"kind": "timeout"}}
    scenario = load_scenario(counter("def grade(self, answer): return self.n == 1", perturbations=[busy, lost]))
    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await environment.reset(make_task(scenario))
        turns = [await environment.step(Call("add")) for _ in range(2)]
        assert [(turn.is_error, turn.truth) for turn in turns] == [(True, None), (True, '{"n": 1}')]
        assert (await environment.grade("")).success


async def test_a_verdict_joins_the_checks_and_the_call_cost(counter):
    grader = """
        async def grade(self, answer):
            return Grade(0.5, self.n < 3, ("too many",) * (self.n >= 3), scores={"n": self.n})
    """
    path = counter(grader, checks=[{"called": "add"}], reward={"call_cost": 0.25})
    grades = [episode.grade for episode in await episodes(path, [], [ADD], [ADD] * 3)]
    assert [(grade.reward, grade.success) for grade in grades] == [(0, False), (0.5, True), (0.25, False)]
    assert (grades[2].failed_checks, grades[2].scores) == (("too many",), {"n": 3})


async def test_checks_read_the_state_that_it_shows(counter):
    keys = {"checks": [{"sql": "SELECT n FROM t", "equals": 1}], "state": {"tables": {"t": [{"n": 0}]}}}
    with pytest.raises(InputError, match="give Counter a `state` method, or name a call"):
        check_real_training(load_scenario(counter("pass", **keys)))
    showing = """
        def reset(self, task):
            self.tables = State(task.initial_state)
        def state(self):
            self.tables.query("UPDATE t SET n = :n", {"n": self.n})
            return self.tables
    """
    assert [episode.reward for episode in await episodes(counter(showing, **keys), [], [ADD])] == [0, 1]


async def test_reset_snapshot_and_error_pattern_work_as_for_a_server(counter):
    methods = """
        def call(self, call):
            self.n = {"add": self.n + 1, "load": call.arguments.get("n"), "dump": self.n}[call.name]
            return "Oops: full" if self.n > 6 else [{"n": self.n}]
    """
    real = {"reset": {"name": "load", "arguments": {"n": 5}}, "snapshot": "dump", "error_pattern": "Oops"}
    keys = {"checks": [{"sql": "SELECT n FROM t", "equals": 6}], "state": {"tables": {"t": [{"n": 5}]}}}
    solved, overdone = await episodes(counter(methods, real=real, **keys), [ADD], [ADD, ADD])
    assert (solved.reward, solved.counts) == (1, {"real_calls": 1, "real_upkeep_calls": 2})
    assert overdone.turns[1].is_error


@pytest.mark.parametrize(("reuse", "second"), [(False, '{"n": 1}'), (True, '{"n": 2}')])
async def test_each_episode_has_an_instance_unless_it_is_reused_and_has_not_failed(counter, reuse, second):
    path = counter("def grade(self, answer): return 1 / (3 - self.n) > 0", real={"reuse": reuse})
    played = await episodes(path, [ADD], [ADD], [ADD] * (1 if reuse else 3), [ADD])
    assert [said(played[n]) for n in (1, 3)] == [[second], ['{"n": 1}']]
    assert "failed in grade: " in played[2].failure and "counter.py:13: ZeroDivisionError" in played[2].failure


@pytest.mark.parametrize(
    ("method", "failure"),
    [
        ("def grade(self, answer): return 0.5", "grade must return a simrl.Grade"),
        ("def grade(self, answer): return Grade(float('nan'), True)", "finite numbers"),
        ("def call(self, call): return {1}", "not JSON serializable"),
        ("def call(self, call): return Observation(3)", "must be a str"),
        ("def call(self, call): sys.exit(0)", r"counter.py:13: RuntimeError: it called sys.exit()"),
        ("async def call(self, call): await asyncio.sleep(60)", "counter.py:13: TimeoutError: still running after"),
        ("async def call(self, call):\n  while True: pass", "0.2 s (real.timeout_s)"),
        ("def state(self): return {}", "state must return a simrl.State"),
    ],
)
async def test_a_backend_that_misbehaves_fails_the_episode(counter, method, failure):
    (episode,) = await episodes(counter(method, checks=[{"called": "add"}], real={"timeout_s": 0.2}), [ADD])
    assert episode.reward is None and failure in episode.failure


async def test_it_cannot_change_the_task_or_the_call_that_it_is_given(counter):
    methods = """
        def reset(self, task): self.seen = task.vars["ids"].pop()
        def call(self, call): return [self.seen, call.arguments["ids"].pop()]
    """
    path = counter(methods, checks=[{"called": "add"}], vars={"ids": [[1, 2]]})
    for episode in await episodes(path, *[[("add", {"ids": [3, 4]})]] * 2):
        assert (said(episode), episode.turns[0].arguments) == (["[2, 4]"], {"ids": [3, 4]})


def test_only_a_grader_lets_a_task_go_without_checks(counter):
    with pytest.raises(InputError, match="'count' needs checks"):
        load_scenario(counter("pass"))
    scenario = load_scenario(
        counter("def grade(self, answer): return True", tools=[{"name": "add", "sql": "SELECT 1"}])
    )
    with pytest.raises(InputError, match=r"only real.python can grade it \(--env real"):
        EnvironmentSpec(scenario).check(())


@pytest.mark.parametrize(
    ("methods", "real", "problem"),
    [
        ("call = None", {}, r"counter.py:1: real.python: Counter must be a class with the methods reset"),
        ("import not_installed", {}, "counter.py:13: ModuleNotFoundError"),
        ("pass", {"python": "counter.py:Countr"}, "did you mean 'Counter'"),
        ("grade = print", {"command": ["a"]}, "unknown key 'command'"),
    ],
)
def test_a_backend_that_could_not_work_is_refused_with_one_problem(counter, methods, real, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        load_scenario(counter(methods, real=real))
    assert len(refusal.value.problems) == 1


def test_it_takes_the_place_of_an_inherited_server_with_all_its_settings(write):
    write("own.py", "class Own:\n  reset = call = print")
    real = load_scenario(write("s.yaml", "extends: memory\nreal: {python: own.py:Own}")).real
    assert (real.python.name, real.reuse) == ("Own", False)
    assert load_scenario(write("t.yaml", "extends: s.yaml\nreal: {command: [a]}")).real.command == ("a",)
