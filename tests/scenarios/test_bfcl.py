"""The BFCL scenarios, held against BFCL's own checker. That is given only BFCL's own call strings."""

import decimal
import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from itertools import islice, pairwise

import pytest

from simrl import Call, EnvironmentSpec, ModelSettings, load_scenario, make_task, run_episode
from simrl.core.files import BUNDLED
from simrl.envs.twin import Twin
from simrl.rollout.scripted import CarefulAgent, ScriptedAgent
from simrl.scenario.splits import TaskSource
from simrl.scenario.tasks import Script

checker = pytest.importorskip("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker")
executor = pytest.importorskip("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils")
posting = pytest.importorskip("bfcl_eval.eval_checker.multi_turn_eval.func_source_code.posting_api")

PACKS = sorted(path.stem for path in BUNDLED.glob("scenarios/packs/*.yaml"))
VARIANTS = {
    "gold": lambda turns: turns,
    "nothing": lambda turns: [[] for _ in turns],
    "doubled": lambda turns: [[call for call in turn for _ in range(2)] for turn in turns],
    "each turn shortened": lambda turns: [turn[:-1] or turn for turn in turns],
    "first call dropped": lambda turns: [turns[0][1:], *turns[1:]],
    "last call dropped": lambda turns: [*turns[:-1], turns[-1][:-1]],
    "reversed": lambda turns: [turn[::-1] for turn in turns],
    "a call a turn early": lambda turns: [a[bool(n) :] + b[:1] for n, (a, b) in enumerate(pairwise([*turns, []]))],
}
scenario_named = cache(load_scenario)


@cache
def entries():
    def read(path):
        return map(json.loads, (files("bfcl_eval") / "data" / path).read_text("utf-8").splitlines())

    name = "BFCL_v4_multi_turn_base.json"
    return [question | answer for question, answer in zip(read(name), read(f"possible_answer/{name}"), strict=True)]


@contextmanager
def as_in_a_new_process():
    """BFCL's executor keeps its instances in its globals, and its `post_tweet` keeps what is added to its defaults."""
    names = set(vars(executor))
    yield
    for name in set(vars(executor)) - names:
        delattr(executor, name)
    for default in posting.TwitterAPI.post_tweet.__defaults__:
        default.clear()


def its_verdict(entry, turns):
    with as_in_a_new_process():
        steps = [[[call] for call in turn] for turn in turns]
        return checker.multi_turn_checker(steps, entry["ground_truth"], entry, "multi_turn_base", "script")["valid"]


def script(turns):
    return ScriptedAgent(Script.of_steps(step for turn in turns for step in (*turn, "Done.")))


def gold_turns(task, entry):
    calls = iter(task.solution.calls)
    return [list(islice(calls, len(turn))) for turn in entry["ground_truth"]]


async def passes(variants):
    """How many tasks each variant of the gold calls passes, once every verdict has been found equal to BFCL's."""
    scenario, passed, differing = scenario_named("bfcl_multi_turn"), Counter(), []
    async with EnvironmentSpec(scenario).opened() as environment:
        for entry in entries():
            task = make_task(scenario, entry["id"])
            for name in variants:
                episode = await run_episode(environment, script(VARIANTS[name](gold_turns(task, entry))), task)
                passed[name] += episode.reward
                if episode.grade.success != its_verdict(entry, VARIANTS[name](entry["ground_truth"])):
                    differing.append((entry["id"], name, episode.grade.failed_checks))
    assert differing == []
    return passed


async def test_verdicts_equal_bfcls_on_gold_calls_no_calls_and_doubled_and_shortened_ones():
    passed = await passes(list(VARIANTS)[:4])
    print(dict(passed))
    assert (passed["gold"], passed["nothing"]) == (200, 0)
    assert 0 < passed["doubled"] < 200 and 0 < passed["each turn shortened"] < 200


@pytest.mark.long
async def test_verdicts_equal_bfcls_on_dropped_and_misplaced_calls():
    passed = await passes(list(VARIANTS)[4:])
    print(dict(passed))
    assert max(passed.values()) < 200


@pytest.mark.parametrize("every", [10, pytest.param(1, marks=pytest.mark.long)])
async def test_the_backend_and_the_twin_answer_in_bfcls_words_and_no_read_changes_the_state(every):
    scenario = scenario_named("bfcl_multi_turn")
    reads, twin = {tool.name for tool in scenario.tools if tool.read_only}, Twin(scenario)
    async with EnvironmentSpec(scenario).opened() as environment:
        for entry in entries()[::every]:
            task = make_task(scenario, entry["id"])
            episode = await run_episode(environment, ScriptedAgent(task.solution), task)
            await twin.reset(task)
            setting = entry["initial_config"], entry["involved_classes"], "script", entry["id"]
            with as_in_a_new_process():
                instances = executor.execute_multi_turn_func_call([], *setting)[1].values()
                for text, turn in zip(sum(entry["ground_truth"], []), episode.turns, strict=True):  # noqa: RUF017
                    before = public_state(instances)
                    assert [turn.observation] == executor.execute_multi_turn_func_call([text], *setting)[0]
                    assert (await twin.call(Call(turn.name, turn.arguments))).text == turn.observation
                    assert turn.name not in reads or public_state(instances) == before
    await twin.close()


def public_state(instances):
    return repr([value for instance in instances for name, value in vars(instance).items() if name[0] != "_"])


@pytest.mark.parametrize("count", [40, pytest.param(731, marks=pytest.mark.long)])
async def test_a_single_turn_is_graded_as_bfcl_grades_it_after_the_gold_history(count):
    scenario, by_id = scenario_named("bfcl_turns"), {entry["id"]: entry for entry in entries()}
    assert len(scenario.tasks) == 731
    async with EnvironmentSpec(scenario).opened() as environment:
        for task in TaskSource(scenario, count).evaluation:
            name, _, number = task.id.partition("_turn_base_")[2].partition("_turn_")
            entry = by_id[f"multi_turn_base_{name}"]
            *history, gold = entry["ground_truth"][: int(number)]
            assert task.prompt.endswith(entry["question"][len(history)][0]["content"].strip())
            assert task.prompt.count("\nResult: ") == sum(map(len, history)) and not task.system
            for variant, expected in [
                ("gold", True),
                ("nothing", False),
                ("doubled", None),
                ("last call dropped", None),
            ]:
                episode = await run_episode(environment, script(VARIANTS[variant]([task.solution.calls])), task)
                theirs = its_verdict(entry | {"ground_truth": [*history, gold]}, history + VARIANTS[variant]([gold]))
                assert episode.grade.success == theirs and expected in (None, theirs), (task.id, variant)


def test_the_first_tasks_are_a_sample_of_every_domain():
    for name in ("bfcl_multi_turn", "bfcl_turns"):
        drawn = TaskSource(scenario_named(name), 20).evaluation
        assert len({task.id for task in drawn}) == 20
        assert {int(task.id.split("_")[3]) // 50 for task in drawn} == {0, 1, 2, 3}


async def test_a_policys_text_is_never_run_and_a_wrong_call_is_only_an_error(play, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "eval", pytest.fail, raising=False)
    code = f"') + open({str(tmp_path / 'made')!r}, 'w').read() + ('"
    entry = next(entry for entry in entries() if {"MathAPI", "GorillaFileSystem"} <= set(entry["involved_classes"]))
    wrong = [("_load_scenario", {}), (code, {}), ("pwd", {code: 1}), ("cat", {"file_name": code}), ("book_flight", {})]
    wrong += [("power", {"base": 10, "exponent": 10**12}), ("square_root", {"number": 2, "precision": -1})]
    episode = await play("bfcl_multi_turn", ("echo", {"content": code}), *wrong, task=entry["id"])
    assert json.loads(episode.turns[0].observation) == {"terminal_output": code}
    assert all(turn.is_error for turn in episode.turns[1:])
    assert episode.reward == 0 and not (tmp_path / "made").exists()


async def test_a_mention_does_not_reach_the_next_episode():
    scenario = scenario_named("bfcl_multi_turn")
    task = make_task(scenario, "multi_turn_base_7")
    login = Call(
        "authenticate_twitter",
        {key: entries()[7]["initial_config"]["TwitterAPI"][key] for key in ("username", "password")},
    )
    calls = [
        login,
        Call("post_tweet", {"content": "Hi"}),
        Call("mention", {"tweet_id": 3, "mentioned_usernames": ["@a"]}),
    ]
    async with EnvironmentSpec(scenario).opened() as environment:
        first, second = [await run_episode(environment, script([calls]), task) for _ in range(2)]
    assert first.turns == second.turns and not first.turns[2].is_error


async def test_faults_that_need_the_twin_work_and_the_grader_sees_what_really_happened(write):
    faults = """
        extends: bfcl_multi_turn
        perturbations:
          - {name: ghost, tools: [mkdir], on_calls: [1], effect: {kind: silent_failure}}
          - {name: unsent, tools: [pwd], executes: false, effect: {kind: edit, rename: {current_working_directory: at}}}
          - {name: pages, tools: [find], effect: {kind: paginate, page_size: 1, items: matches}}
          - {name: late, tools: [ls], effect: {kind: lag, seconds: 5}}
    """
    scenario = load_scenario(write("faults.yaml", faults))
    task = make_task(scenario, "multi_turn_base_7")
    (cd, mkdir), *later = gold_turns(task, entries()[7])
    ls, wait = Call("ls"), Call("wait", {"seconds": 5})
    async with EnvironmentSpec(scenario).opened() as environment:
        fooled = await run_episode(environment, script([[cd, mkdir, Call("pwd"), Call("find")], *later]), task)
        wary = await run_episode(environment, script([[cd, wait, mkdir, mkdir, ls, wait, ls], *later]), task)
    assert fooled.grade.failed_checks == ("turn 1: the state differs from the gold calls' in root",)
    assert json.loads(fooled.turns[2].observation) == {"at": "/workspace/academic_venture"}
    assert "next_cursor" in fooled.turns[3].observation
    assert wary.turns[2].observation == wary.turns[3].observation and wary.reward == 1
    assert ["academic_hub" in wary.turns[number].observation for number in (4, 6)] == [False, True]


@pytest.mark.long
@pytest.mark.parametrize("pack", PACKS)
async def test_every_pack_applies(pack):
    scenario = load_scenario("bfcl_multi_turn", [pack])
    spec = EnvironmentSpec(scenario)
    spec.check(scenario.perturbations)
    tasks = [task.under(scenario.perturbations_for("perturbed")) for task in TaskSource(scenario, 40).evaluation]
    async with spec.opened() as environment:
        blind = [await run_episode(environment, ScriptedAgent(task.solution), task) for task in tasks]
        careful = [await run_episode(environment, CarefulAgent(scenario, task), task) for task in tasks]
    assert [episode.failure for episode in blind + careful if episode.failure] == []
    met = sum(bool(episode.perturbations) for episode in blind)
    passed = [sum(episode.reward for episode in episodes) for episodes in (blind, careful)]
    print(f"\n{pack}: met in {met} of 40; passed by the gold calls and by the careful agent: {passed}")
    # The gold calls of these tasks read nothing again after changing it, and no reply is a bare JSON list.
    assert met or pack in ("eventual_consistency", "pagination")


async def test_under_a_world_model_bfcl_still_holds_the_state_and_grades(serve):
    scenario = scenario_named("bfcl_multi_turn")
    model = serve(lambda request: "<predicted_observation>As you wish.</predicted_observation>")
    spec = EnvironmentSpec(scenario, "llm", ModelSettings(urls=[model.url]), guards=False)
    spec.check(())
    task = make_task(scenario, "multi_turn_base_7")
    async with spec.opened() as environment:
        episode = await run_episode(environment, ScriptedAgent(task.solution), task)
    assert {turn.observation for turn in episode.turns} == {"As you wish."} and episode.reward == 1


@pytest.mark.slow
def test_without_the_package_one_error_says_how_to_install_it():
    program = "import sys; sys.modules['bfcl_eval'] = None; from simrl.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "play", "bfcl_multi_turn"], capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "pip install --no-deps bfcl-eval==2026.3.23" in line


async def test_a_call_leaves_the_precision_of_other_arithmetic_alone():
    scenario, before = load_scenario("bfcl_multi_turn"), decimal.getcontext().prec
    async with EnvironmentSpec(scenario).opened() as environment:
        await environment.reset(make_task(scenario, "multi_turn_base_98"))
        turn = await environment.step(Call("square_root", {"number": 2, "precision": 1}))
    assert (turn.is_error, decimal.getcontext().prec) == (False, before)
