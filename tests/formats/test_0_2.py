"""What release 0.2 wrote, and what its users wrote for it, means the same in every later one.

When a test here fails after that release, change the code and not the samples.
"""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.documents import read_yaml
from simrl.core.traces import Exchange, read_traces
from simrl.run import run
from simrl.runs.evaluation_file import EvaluationFile
from simrl.runs.store import RunStore
from simrl.runs.summary import results
from simrl.train.plan import Plan
from simrl.worldmodel.stages.report import read_report
from simrl.worlds.domains import parse_domain
from tests.benchmark_records import load
from tests.formats.remake import EVALUATE, lender
from tests.formats.test_0_1 import test_no_sample_holds_a_path_of_the_machine_that_made_it  # noqa: F401
from tests.rest_servers import running
from tests.sandboxes import bash, needs_bubblewrap
from tests.test_run import config, summary_of

SAMPLES = Path(__file__).parent / "0.2"
UNFINISHED, LORA, EVALUATION = Path("unfinished"), Path("lora"), Path("evaluation.jsonl")
SHOW, LEND, APPROVE, LOGIN, GIVE_UP = "show", "lend", "approve", "login", "give_up"
EMILE = '{"title": "Émile", "loans": 0}'


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


def config_of(folder):
    return config(*Path(f"{folder}.txt").read_text().split())


def episodes_of(folder, *phases):
    return [episode for phase in phases for batch in RunStore(folder).batches(phase) for episode in batch.episodes]


def holds(read, stored):
    """Whether all that was stored is in what was read. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


async def replies(path, *calls, kind="grounded", task=None, seed=0, fault=None, answer="It is lent."):
    """What the calls get under that fault alone, and then the reward. A conversation's first turn is over by then."""
    scenario = load_scenario(path)
    task = make_task(scenario, task, seed).under([each for each in scenario.perturbations if each.name == fault])
    async with EnvironmentSpec(scenario, kind).opened() as environment:
        await environment.reset(task)
        if task.user:
            await environment.user_reply("Which?")
        observations = [(await environment.step(Call(*call))).observation for call in calls]
        return [*observations, (await environment.grade(answer)).reward]


# What users write


def test_the_scenario_is_valid(cli):
    assert cli("check", "scenario.yaml", "--seeds", 2).code == 0


@pytest.mark.parametrize(
    ("fault", "seed", "calls", "expected"),
    [
        ("throttled", 6, [SHOW, "wait", SHOW], ["429 wait 30", "Waited 30 seconds.", EMILE, 0.0]),
        ("expired", 18, [SHOW, LEND, LOGIN, LEND], ["401", "401", '[{"ok": 1}]', "1", 1.0]),
        ("burst", 13, [SHOW, SHOW, SHOW], ["503", "503", EMILE, 0.0]),
        ("gone", 7, [LEND, LEND, GIVE_UP], ["410", "410", "You gave up, and the task is over.", 1.0]),
        ("drift", 3, [SHOW, GIVE_UP], ['{"name": "Émile"}\nBye.', "You gave up, and the task is over.", 0.2]),
        ("proxy", 25, [SHOW], ["<h1>502</h1>", 0.0]),
        ("ghost", 6, [LEND, SHOW], ["1", EMILE, 0.0]),
        (
            "replica",
            6,
            [LEND, SHOW, "wait", SHOW],
            ["1", EMILE, "Waited 30 seconds.", '{"title": "Émile", "loans": 1}', 1.0],
        ),
        ("rare", 0, [LEND, APPROVE, LEND], ["403 book 2 is rare", '[{"id": 2}]', "1", 1.0]),
        ("visitor", 3, [SHOW, LEND], [EMILE, "1", 1.0]),
    ],
)
async def test_each_fault_does_the_same(fault, seed, calls, expected):
    book = {"id": make_task(load_scenario("scenario.yaml"), seed=seed).vars["id"]}
    arguments = {"wait": {"seconds": 30}, LOGIN: {}, GIVE_UP: {"reason": "No way."}}
    calls = [(name, arguments.get(name, book)) for name in calls]
    assert await replies("scenario.yaml", *calls, seed=seed, fault=fault) == expected


async def test_a_model_plays_the_user_from_the_goal_and_the_facts(serve):
    scenario, user = load_scenario("reader.yaml"), serve("That one.")
    async with EnvironmentSpec(scenario, user_model=user.settings()).opened() as environment:
        await environment.reset(make_task(scenario))
        assert [await environment.user_reply("Which?") for _ in range(2)] == ["That one."] * 2
    told = user.requests[0].messages[0]["content"]
    assert "Borrow book 2." in told and "C-2" in told and scenario.limits.turns == 3


@pytest.mark.parametrize("kind", ["grounded", "real"])
async def test_the_users_own_tools_tasks_backend_and_environment_run(kind):
    assert await replies("python.yaml", ("add", {"n": 1}), ("add", {"n": 2}), kind=kind) == ["TOTAL 1", "TOTAL 3", 1]


@needs_bubblewrap
async def test_the_shell_runs_and_a_command_grades():
    calls = ("search", {"pattern": "Helo"}), bash("sed -i s/Helo/Hello/ greet.sh; sh greet.sh")
    found, greeted, reward = await replies("shell.yaml", *calls, kind="real")
    assert ("greet.sh:1:echo Helo" in found, greeted, reward) == (True, "Hello all\n[exit code 0]", 1)


async def test_the_imported_api_sends_the_same_request(monkeypatch):
    call = "editBook", {"id": "a/7", "notify": ["x", "y"], "X-Reason": "typo", "body": {"title": "Émile"}}
    with running(lambda _: (200, {"title": "Émile", "shelf": 4}, {"X-Left": "9", "ETag": "1"})) as server:
        monkeypatch.setenv("CATALOGUE_URL", server.url)
        monkeypatch.setenv("CATALOGUE_KEY", "key-1234")
        reply, reward = await replies("http.yaml", call, kind="real")
    (sent,) = server.received
    assert (sent.method, sent.target) == ("PATCH", "/books/a%2F7?notify=x,y&branch=east")
    assert [sent.headers["X-Reason"], sent.headers["X-Key"], json.loads(sent.body)] == [
        "typo",
        "key-1234",
        call[1]["body"],
    ]
    assert (json.loads(reply), reward) == ({"status": 200, "headers": {"X-Left": "9"}, "body": {"title": "Émile"}}, 1)


def test_the_domain_keeps_its_columns_and_its_verb():
    domain = parse_domain(read_yaml(Path("domain.yaml")), Path("domain.yaml"))
    hire = domain.actions["hire"]
    assert (hire.table, hire.column, hire.value) == ("canoes", "state", "hired")
    assert list(domain.tables["canoes"].columns) == ["name", "state", "seats"]


def test_scenarios_are_generated_from_the_domain(cli):
    assert cli("generate", "--from", "domain.yaml", "--count", 1, "--jobs", 1, "--out", "anew").code == 0
    assert [load_scenario(path).description for path in Path("anew").glob("*.yaml")] == ["A canoe hire."]


# What simrl writes


def test_the_traces_hold_the_conversation_the_faults_and_the_probes():
    first, *_, last = read_traces(Path("traces.jsonl"))
    assert (last.scenario, last.task, last.seed, last.system) == ("library", "lend", 3, "Ask before you lend.")
    assert (last.says, last.answer) == (("Lend me a book.", "Book 1."), "It is lent.")
    assert first.exchanges == (
        Exchange(Call(SHOW, {"id": 2}), "Retry in 30", True),
        Exchange(Call(LEND, {"id": 2}), "410", True),
    )
    assert first.perturbations == ("throttled", "expired", "burst", "gone", "drift", "rare", "visitor")
    assert [len(probe) for probe in first.probes] == [5, 3, 5] and first.probes[2][0].observation == "not found"


def test_the_scenario_from_those_traces_keeps_its_rates_and_its_user():
    scenario = load_scenario("imported/logged.yaml")
    rates = {each.name: each.probability for each in scenario.perturbations}
    assert rates == {"forbidden": 0.25, "gone": 0.167, "broken_json": 0.333}
    task = make_task(scenario, "trace_2")
    assert (task.system, task.user.says) == ("Ask before you lend.", ("Book 1.",))
    assert [tool.name for tool in task.tools] == [SHOW, LEND, APPROVE, LOGIN, GIVE_UP]


async def test_the_generated_scenarios_solutions_succeed_and_doing_nothing_fails():
    paths = list(Path().glob("**/generated*/*.yaml"))
    assert len(paths) == 4
    for path in paths:
        for id in [entry.id for entry in load_scenario(path).tasks]:
            solution = make_task(load_scenario(path), id).solution
            calls = [(call.name, call.arguments) for call in solution.calls]
            assert (await replies(path, *calls, task=id, answer=solution.answer))[-1] == 1
            assert await replies(path, task=id, answer="") == [0]


@pytest.mark.parametrize("folder", [UNFINISHED, LORA], ids=str)
def test_each_episode_of_a_run_is_read_whole(folder):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        phases = "before", "train", "guide", "after"
        query = "SELECT record FROM episodes WHERE phase = ? ORDER BY id"
        records = [json.loads(record) for phase in phases for (record,) in database.execute(query, [phase])]
    read = [
        asdict(episode)
        | {"events": [asdict(e) | {"type": "message" if hasattr(e, "role") else "call"} for e in episode.events]}
        for episode in episodes_of(folder, *phases)
    ]
    assert holds(read, records) and records


def test_a_runs_episodes_keep_their_scenario_group_version_messages_and_time():
    trained = episodes_of(UNFINISHED, "train")
    assert [(episode.group, episode.policy_version) for episode in trained[::2]] == [
        (f"{step + 1}.{group}", step) for step in range(3) for group in range(8)
    ]
    assert {episode.scenario.partition("/")[0] for episode in trained} == {"library", "domain_0_0000", "generated"}
    guides = episodes_of(UNFINISHED, "guide")
    gave_up, waited = (next(each for each in guides if fault in each.perturbations) for fault in ("gone", "throttled"))
    assert (gave_up.grade.gave_up, gave_up.grade.success, gave_up.turns[-1].ends_episode) == (True, True, True)
    said = [("assistant", "Which?"), ("user", f"Book {gave_up.turns[0].arguments['id']}.")]
    assert [(message.role, message.text) for message in gave_up.messages[1:]] == said
    assert [(turn.name, turn.time) for turn in waited.turns[:3]] == [(SHOW, 0), ("wait", 30), (SHOW, 30)]


@pytest.mark.parametrize("folder", [UNFINISHED, LORA], ids=str)
def test_the_same_command_is_the_same_run(folder):
    assert Plan.of(config_of(folder)).identity() == RunStore(folder).facts()["identity"]


def test_the_mixtures_episodes_add_up_to_its_summary():
    summary = summary_of(LORA)
    assert summary["heldout_scenarios"]["names"] == ["theme_0_0001"]
    assert summary["guides"]["episodes"] == len(episodes_of(LORA, "guide")) == 3
    for phase in ("before", "after"):
        scores = results(RunStore(LORA).batches(phase), "grounded")
        for name in ("clean", "perturbed", "heldout"):
            assert scores[name]["success"] == summary[phase][name]["success"]


@pytest.mark.slow
def test_the_runs_are_compared_and_reported(cli):
    arm = cli("compare", LORA, "--json").json["arms"]["controlled"]
    assert (arm["seeds"], arm["clean"]["mean"]) == (1, summary_of(LORA)["after"]["clean"]["success"])
    for folder in (LORA, UNFINISHED):
        assert cli("report", folder, "--out", f"{folder}.html").code == 0
        assert "domain_0_0000" in Path(f"{folder}.html").read_text(encoding="utf-8")


def test_the_finished_run_resumes_with_nothing_to_do():
    run(config_of(LORA))
    assert summary_of(LORA) == summary_of(SAMPLES / LORA)


@pytest.mark.slow
def test_the_unfinished_run_takes_its_lost_step_again_with_the_same_groups_and_ends(monkeypatch):
    """Step 3 is stored but has no checkpoint. The curriculum aims it anew, from the stored steps before it."""
    import torch

    monkeypatch.setattr("simrl.expansion.generation.scenarios.Generator", None)
    store = RunStore(UNFINISHED)
    stored, metrics = list(store.batches("train")), store.metrics()
    run(config_of(UNFINISHED))
    first, second, third, _ = store.batches("train")
    assert [first, second] == stored[:2]
    assert [(e.scenario, e.task, e.seed) for e in third.episodes] == [
        (e.scenario, e.task, e.seed) for e in stored[2].episodes
    ]
    variances = {name: value for name, value in metrics[3].items() if name.startswith("curriculum/variance/")}
    assert {name: store.metrics()[3][name] for name in variances} == pytest.approx(variances)
    assert min(variances.values()) < 0.25, "which is what it would expect had it read no episode"
    assert (summary_of(UNFINISHED)["steps"], summary_of(UNFINISHED)["curriculum"]["groups"]) == (4, 24)
    adam = torch.load(UNFINISHED / "checkpoints/step-4", weights_only=True)["adam"]
    assert adam["state"][0]["step"] == sum("learner/grad_norm" in each for each in store.metrics().values()) > 2


@pytest.mark.slow
def test_the_adapter_and_the_checkpoint_each_give_the_exported_policy():
    import torch
    from peft import PeftModel

    from simrl.learn.local import LocalLearner
    from simrl.models.policy import load_policy

    def logits(model):
        return model(input_ids=torch.arange(16)[None]).logits

    weights = (LORA / "policy/model.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == summary_of(LORA)["weights_sha256"]
    trained, start = logits(load_policy(LORA / "policy")[0]), load_policy(UNFINISHED / "start")[0]
    assert not torch.allclose(logits(start), trained, atol=1e-3)
    assert torch.allclose(logits(PeftModel.from_pretrained(start, LORA / "policy/adapter")), trained, atol=1e-3)

    learner = LocalLearner(config_of(LORA).learner_spec, "cpu")
    assert learner.load(str(UNFINISHED / "start"), []) == RunStore(LORA).facts()["start"]
    learner.restore(LORA / "checkpoints/step-2")
    learner.export(Path("again"))
    assert torch.allclose(logits(load_policy("again")[0]), trained, atol=1e-3)


def test_each_episode_of_the_evaluation_is_read_whole():
    saved = EvaluationFile.read(EVALUATION)
    assert {name: len(own) for name, own in saved.episodes.items()} == {"clean": 6, "perturbed": 6, "heldout": 4}
    for line in load(EVALUATION):
        assert holds(asdict(saved.setup), line.pop("evaluation"))
        assert holds(asdict(saved.episodes[line.pop("condition")][line.pop("position")]), line)


def test_the_unfinished_evaluation_resumes_and_is_reported(cli, serve):
    stored, agent = EVALUATION.read_bytes(), serve(lender)
    scores = cli(*EVALUATE.split(), "--agent", agent.url, "--json").json
    assert EVALUATION.read_bytes().startswith(stored)
    assert len(agent.requests) == 4 * (2 + 6 + 6), "two held-out episodes were missing, and both rates"
    assert [scores["clean"]["success"], scores["perturbed"]["false_success"]] == [1, 1]
    assert [(each["rate"], each["episodes"]) for each in scores["rates"]] == [(0, 6), (0.4, 6)]
    assert cli("report", EVALUATION, "--out", "profile.html").code == 0
    assert "library" in Path("profile.html").read_text(encoding="utf-8")


def test_the_mixtures_stage_keeps_its_scenarios_their_split_and_its_fidelity():
    report = read_report(Path("wm/cpt"))
    assert holds(report.model_dump(mode="json"), json.loads(Path("wm/cpt/simrl_stage.json").read_text()))
    assert (report.scenarios, list(report.fidelity)) == (["domain_0_0000", "library"], ["seen", "unseen"])
    assert report.split_of("library") == report.split and report.split.by == "state"


@pytest.mark.slow
def test_the_exported_conversations_name_the_same_tasks():
    import pyarrow.parquet
    from omegaconf import OmegaConf

    from simrl.learn.verl.dataset import LoopSettings, task_of

    (loop,) = OmegaConf.load("export/agent_loop.yaml")
    scenario = LoopSettings(**loop.simrl).spec().scenario
    rows = pyarrow.parquet.read_table("export/train.parquet").to_pylist()
    drawn = [task_of(scenario, row["extra_info"], step=1) for row in rows]
    assert (
        [[task.system, task.prompt] for task in drawn] == [[m["content"] for m in row["prompt"]] for row in rows] != []
    )
