"""What release 0.1 wrote, and what its users wrote for it, means the same in every later one.

When a test here fails after that release, change the code and not the samples.
"""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from simrl import Call, InputError, State, load_scenario, make_task
from simrl.core.traces import Exchange, read_traces
from simrl.learn.plan import Plan
from simrl.run import run
from simrl.runs.store import RunStore
from simrl.runs.summary import results
from simrl.worldmodel.stages.data import load_data
from simrl.worldmodel.stages.endpoints import endpoints
from simrl.worldmodel.stages.report import check_destination, read_report
from simrl.worldmodel.stages.settings import StageSettings
from simrl.worlds.loading import load_theme
from simrl.worlds.world import build_world, read_world
from tests.benchmark_records import load, verdict
from tests.test_run import config, summary_of

SAMPLES = Path(__file__).parent / "0.1"
OVERRIDES = (SAMPLES / "overrides.txt").read_text().split()
WORLD = "worlds/orchard-0000000.sqlite"
RUN = Path("run")
STAGE = Path("wm/sft")
INFER = ("bench", "infer", "--data-dir", "bench/data", "--output-dir", "bench/results", "--model-base-url")
PREDICTIONS, JUDGED = Path("bench/results/predictions.jsonl"), Path("bench/results/judged.jsonl")
JUDGE = ("bench", "judge", "--predictions", PREDICTIONS, "--judge-prompts", "bench/prompts", "--judge-base-url")
SCORE = ("bench", "score", "--predictions", JUDGED, "--json")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


def test_no_sample_holds_a_path_of_the_machine_that_made_it():
    absolute = re.compile(rb"""["' ]/(?!workspace)[a-z]\w+/\w""", re.IGNORECASE)
    assert [path for path in Path().rglob("*") if path.is_file() and absolute.search(path.read_bytes())] == []


def test_the_scenario_is_valid_and_its_seeds_draw_the_same_tasks(cli):
    assert cli("check", "scenario.yaml", "--seeds", 4).code == 0
    task = make_task(load_scenario("scenario.yaml"), seed=3)
    assert (task.prompt, task.vars, task.split) == ("Empty 2", {"id": 2, "item": "tea"}, "test")
    with State(task.image) as state:
        assert (state.tables()["shelves"], dict(state.files)) == ([{"id": 23}, {"id": 54}], {"notes.md": "# Pantry\n"})


async def test_the_pack_draws_the_same_faults(play):
    episodes = [await play("scenario.yaml", ("empty", {"id": 1}), ("stock", {}), seed=seed) for seed in range(3)]
    assert [(episode.perturbations, episode.reward) for episode in episodes] == [((), 0.9), ((), 0.9), (("busy",), 0)]


def test_the_traces_are_read():
    traces = read_traces(Path("traces.jsonl"))
    assert [(trace.task, trace.seed) for trace in traces] == [("empty", seed) for seed in range(4)]
    assert (traces[0].prompt, [tool.name for tool in traces[0].tools]) == ("Empty 1", ["stock", "empty"])
    assert traces[0].exchanges == (Exchange(Call("empty", {"id": 1}), '[{"item": "café"}]', False),)
    assert traces[2].exchanges == (Exchange(Call("empty", {"id": 1}), "503 busy", True),)


def test_the_world_is_read_and_searched(cli):
    (question,) = read_world(Path(WORLD)).questions
    assert question.gold == [{"tree": "Grirkel 17", "crop": "944"}, {"tree": "Rirus 57", "crop": "108"}]
    found = cli("world", "show", WORLD, "--search", "Grirkel 17", "--json").json["results"]
    assert "https://trees.example/grirkel-17\nTitle: Grirkel 17\nSnippet: This pear bore 944." in found


def test_the_theme_still_makes_that_world():
    stored, built = read_world(Path(WORLD)), build_world(load_theme("theme.yaml"), 0)
    assert built.questions == stored.questions
    with State(stored.image) as old, State(built.image) as new:
        assert new.tables() == old.tables()
        assert new.query("SELECT url, text FROM simrl_pages") == old.query("SELECT url, text FROM simrl_pages")


def test_the_runs_episodes_add_up_to_its_summary():
    store, summary = RunStore(RUN), summary_of(RUN)
    assert [summary[key] for key in ("arm", "seed", "steps", "simulator")] == ["controlled", 0, 2, "grounded"]
    assert [(batch.step, len(batch.episodes)) for batch in store.batches("train")] == [(1, 16), (2, 16)]
    assert [metrics["train/episodes"] for metrics in store.metrics().values()] == [16, 16]
    for phase in ("before", "after"):
        scores = results(store.batches(phase), "grounded")
        assert [scores[name]["success"] for name in ("clean", "perturbed")] == [
            summary[phase][name]["success"] for name in ("clean", "perturbed")
        ]


@pytest.mark.slow
def test_the_run_is_compared_and_reported(cli):
    arm = cli("compare", RUN, "--json").json["arms"]["controlled"]
    assert (arm["seeds"], arm["clean"]["mean"]) == (1, summary_of(RUN)["after"]["clean"]["success"])
    assert cli("report", RUN).code == 0
    assert "pantry" in Path("report.html").read_text(encoding="utf-8")


def test_the_same_command_is_the_same_run():
    """The default folder is named by this too. A new setting needs a default in its model; see `RunConfig.identity`."""
    assert Plan.of(config(*OVERRIDES)).identity() == RunStore(RUN).facts()["identity"]


def test_the_finished_run_resumes_with_nothing_to_do():
    run(config(*OVERRIDES))
    assert summary_of(RUN) == summary_of(SAMPLES / RUN)


@pytest.mark.slow
def test_the_run_goes_on_from_its_checkpoint():
    import torch

    def updates(step):
        (checkpoint,) = RUN.glob(f"checkpoints/step-{step}*")
        return int(torch.load(checkpoint, weights_only=True)["adam"]["state"][0]["step"])

    store, earlier = RunStore(RUN), updates(2)
    stored = list(store.batches("train"))
    run(config(*OVERRIDES, "train.steps=4"))
    assert list(store.batches("train"))[:2] == stored
    assert (summary_of(RUN)["steps"], list(store.metrics())) == (4, [1, 2, 3, 4])
    assert updates(4) == sum("learner/grad_norm" in metrics for metrics in store.metrics().values()) > earlier > 0


@pytest.mark.slow
def test_the_exported_policy_loads_and_writes_its_call():
    from simrl.models.policy import load_policy

    weights = (RUN / "policy/model.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == summary_of(RUN)["weights_sha256"]
    model, tokenizer = load_policy(RUN / "policy")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Empty 1"}], add_generation_prompt=True, return_tensors="pt"
    )
    assert '{"name": "empty", "arguments": {"id": ' in tokenizer.decode(model.generate(**prompt)[0])


def test_the_expanded_scenario_is_valid(cli):
    assert list(cli("check", "expanded/more.yaml", "--json").json["tasks"].values()) == ["verified on 1 draw"] * 2


def test_the_stages_rule_puts_each_trace_on_the_same_side():
    """Or a later stage would test the model on what it has learned."""
    settings = StageSettings(model=str(STAGE), traces=["traces.jsonl"], out="next")
    data = load_data(load_scenario("scenario.yaml"), settings, read_report(STAGE).split_of("pantry"))
    assert [sorted(each.task.seed for each in side) for side in (data.train, data.test)] == [[1, 2], [0, 3]]
    check_destination(STAGE, force=True)


@pytest.mark.slow
def test_the_stages_model_feeds_the_next_stage(cli):
    options = ("--traces", "traces.jsonl", "--model", STAGE, "--out", "next", "--steps", 1, "--batch", 2, "--json")
    report = cli("wm", "cpt", "scenario.yaml", *options).json
    assert [report["earlier"]["stage"], report["earlier"]["earlier"]["stage"]] == ["sft", "cpt"]
    assert report["split"] == {"by": "state", "share": 0.5} and report["before"]["loss"] > 0


def test_a_reply_that_was_paid_for_is_not_asked_for_again(serve):
    (sent,), server = load(Path("wm/request.json")), serve("Anew.")
    with endpoints(Path("wm/replies.sqlite"), 1) as asking:
        model = asking.open(server.settings())
        (reply,) = asking.each(lambda body: model.complete(body["messages"], key="", seed=body["seed"]), [sent])
    assert reply.text.startswith("<think>It is there.") and not server.requests


def test_the_unfinished_benchmark_is_scored_and_resumes(cli, serve):
    scored = cli(*SCORE)
    assert (scored.json["overall"]["mean"], scored.json["failed"]) == (65, 1) and "only 2 of 3 records" in scored.err
    model, judge = serve("[]"), serve(verdict(5))
    assert cli(*INFER, model.url, "--model-name", "other").code == 2
    assert cli(*INFER, model.url).code == cli(*JUDGE, judge.url, "--output-dir", JUDGED.parent).code == 0
    assert [(line["gen"], line["total_score"]) for line in load(JUDGED)] == [
        ('[{"item": "café"}]', 3.6),
        ("[]", 5),
        ("[]", 5),
    ]
    assert (len(model.requests), len(judge.requests)) == (2, 2)


@pytest.mark.parametrize(
    ("results", "command"),
    [(PREDICTIONS, INFER), (PREDICTIONS, JUDGE), (JUDGED, SCORE)],
    ids=["infer", "judge", "score"],
)
def test_newer_benchmark_results_are_refused_by_name_before_anything_is_asked_or_shown(cli, serve, results, command):
    results.write_text('{"novelty": true}\n')
    (note := results.with_suffix(".settings.json")).write_text('{"version": 2}')
    result = cli(*command, *([serve("").url] if command != SCORE else []))
    assert (result.code, result.out) == (2, "") and f"{note}:1: this is benchmark results format 2" in result.err


def test_a_newer_stage_is_refused_by_name_even_as_the_one_to_replace(cli):
    (STAGE / "simrl_stage.json").write_text('{"version": 2}')
    result = cli("wm", "cpt", "scenario.yaml", "--traces", "traces.jsonl", "--model", "tiny", "--out", STAGE, "--force")
    assert result.code == 2 and "simrl_stage.json:1: this is stage report format 2" in result.err


def test_a_newer_cache_of_replies_is_refused_by_name(serve):
    with closing(sqlite3.connect("wm/replies.sqlite")) as database:
        database.executescript("PRAGMA user_version = 2; DROP TABLE replies")
    with endpoints(Path("wm/replies.sqlite"), 1) as asking, pytest.raises(InputError, match="reply cache format 2"):
        asking.open(serve("").settings())


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("scenario.yaml", ("check", "scenario.yaml")),
        ("pack.yaml", ("check", "scenario.yaml")),
        ("theme.yaml", ("world", "show", "theme.yaml")),
    ],
)
def test_a_newer_file_is_refused_by_name_and_not_for_its_new_keys(cli, name, command):
    text = Path(name).read_text(encoding="utf-8").replace("version: 1", "version: 2\nnovelty: true")
    Path(name).write_text(text, encoding="utf-8")
    result = cli(*command)
    expected = f"{name}:1: this is {Path(name).stem} format 2, and this simrl reads up to 1; upgrade simrl\n"
    assert (result.code, result.err) == (2, expected)


def test_a_newer_trace_is_refused_by_name(write):
    with pytest.raises(InputError, match=":1: this is trace format 2"):
        read_traces(write("newer.jsonl", json.dumps({"simrl_format": 2, "events": []})))


@pytest.mark.parametrize(
    ("name", "sql", "command", "label"),
    [
        (WORLD, "UPDATE simrl_world SET version = 2; DROP TABLE simrl_questions", ("world", "show", WORLD), "world"),
        ("run/run.sqlite", "PRAGMA user_version = 2; DROP TABLE facts", ("compare", RUN), "run"),
    ],
    ids=["world", "run"],
)
def test_a_newer_database_is_refused_by_name(cli, name, sql, command, label):
    with closing(sqlite3.connect(name)) as database:
        database.executescript(sql)
    result = cli(*command)
    assert result.code == 2
    assert f"{name}:1: this is {label} format 2" in result.err


@pytest.mark.slow
def test_the_export_names_the_same_tasks_and_an_agent_loop_that_is_still_there():
    import pyarrow.parquet
    from hydra.utils import get_class
    from omegaconf import OmegaConf
    from verl.experimental.agent_loop.agent_loop import AgentLoopBase
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn

    import simrl.learn.verl.advantage
    from simrl.learn.verl.dataset import LoopSettings, task_of

    (loop,) = OmegaConf.load("export/agent_loop.yaml")
    scenario = LoopSettings(**loop.simrl).spec().scenario
    rows = pyarrow.parquet.read_table("export/train.parquet").to_pylist()
    drawn = [(loop.name, task_of(scenario, row["extra_info"], step=1).prompt) for row in rows]
    assert drawn == [(row["agent_name"], row["prompt"][0]["content"]) for row in rows] != []
    assert issubclass(get_class(loop._target_), AgentLoopBase)
    assert get_adv_estimator_fn("simrl_grpo").__module__ == simrl.learn.verl.advantage.__name__
