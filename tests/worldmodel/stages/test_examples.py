"""Which tokens each stage learns from, and what verl is handed."""

# ruff: noqa: F811
import json
import shutil
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import pytest

from simrl.core.errors import InputError, RunFailure
from simrl.models.chat import ModelSettings
from simrl.scenario.loading import load_scenario
from simrl.worldmodel.stages.endpoints import endpoints
from simrl.worldmodel.stages.reward import Scorer
from simrl.worldmodel.stages.settings import GspoSettings, SftSettings, StageSettings
from tests.benchmark_records import load, save, verdict
from tests.servers import error, in_turn
from tests.staging import locker_reasoner, world  # noqa: F401

pytestmark = pytest.mark.slow

_OPENS_A_THOUGHT = "{%- if add_generation_prompt %}<think>\n{% endif %}"


@pytest.fixture(scope="module")
def job(world, tmp_path_factory):
    from simrl.tiny.world_model_training import save_untrained
    from simrl.worldmodel.stages.stage import Job

    folder = tmp_path_factory.mktemp("examples")
    traces = save(folder / "traces.jsonl", load(world[2])[:40])
    settings = StageSettings(model="tiny", traces=[traces], out=folder / "model", holdout=0.3, batch=4)
    return Job.of(load_scenario(world[0]), settings, save_untrained)


@pytest.fixture(scope="module")
def thinker(job):
    """The same job, with a model whose chat template opens a thought itself."""
    from simrl.tiny.world_model_training import save_untrained
    from simrl.worldmodel.stages.stage import Job

    folder = shutil.copytree(job.student.source, job.settings.work / "thinker")
    with (folder / "chat_template.jinja").open("a") as template:
        template.write(_OPENS_A_THOUGHT)
    return Job.of(job.scenario, job.settings.model_copy(update={"model": str(folder)}), save_untrained)


def under_verl(job, **settings):
    return replace(job, settings=job.settings.model_copy(update={"learner": "verl"} | settings))


def learned(job, example):
    runs = groupby(zip(example.ids, example.mask, strict=True), key=lambda pair: pair[1])
    return [job.student.format.decode([token for token, _ in run]) for is_learned, run in runs if is_learned]


def test_cpt_learns_observations_alone_and_masks_those_that_repeat_their_action(job):
    from simrl.worldmodel.stages.imitation import cpt

    whole, masked = cpt(job, masking=False), cpt(job, masking=True)
    replies = [[f"{turn.reply}<|end|>" for turn in transcript.turns] for transcript in job.data.train]
    assert [learned(job, example) for example in whole.examples] == replies
    kept = [reply for example in masked.examples for reply in learned(job, example)]
    labels = sum("spare keys" in reply for transcript in replies for reply in transcript)
    assert 0 < masked.data["masked_turns"] == labels - sum("spare keys" in reply for reply in kept)
    assert len(kept) == sum(map(len, replies)) - masked.data["masked_turns"]


def test_cpt_keeps_the_start_of_a_trajectory_that_outgrows_the_context(job, monkeypatch):
    from simrl.worldmodel.stages.imitation import cpt

    first = job.data.train[0]
    monkeypatch.setattr(job.student, "context", len(job.student.format.example(first.messages()).ids) - 1)
    stage = cpt(job, masking=False)
    assert learned(job, stage.examples[0]) == [f"{first.turns[0].reply}<|end|>"] and stage.data["turns_past_context"]
    assert max(len(example.ids) for example in stage.examples) <= job.student.context


@pytest.mark.parametrize("opened", [False, True])
def test_sft_learns_one_turn_with_one_closed_thought_and_without_the_request_to_reason(
    job, thinker, serve, tmp_path, opened
):
    from simrl.worldmodel.stages.imitation import sft

    job = thinker if opened else job
    with endpoints(tmp_path / "replies.sqlite", 8) as asking:
        reasoner = asking.open(serve(locker_reasoner).settings())
        stage = sft(job, asking, reasoner, Scorer("mcp", None, ""), SftSettings(samples=1))
    assert len(stage.examples) == len(job.data.train)
    for example in stage.examples:
        (reply,), text = learned(job, example), job.student.format.decode(example.ids)
        assert "\n</think>\n\n**Environment Observation:**\n" in reply and text.endswith(reply)
        assert text.count("<think>") == 1 and "step by step" not in text


def test_verls_sft_trainer_gets_the_same_ids_and_masks(job, tmp_path):
    from verl.utils.import_utils import load_extern_object

    from simrl.worldmodel.stages.imitation import cpt
    from simrl.worldmodel.stages.verl_config import imitation_job

    examples = cpt(job, masking=True).examples
    verl = imitation_job(under_verl(job, verl={"optim.betas": [0.9, 0.95]}), examples, 30, 1e-3)
    verl.write_files()
    data = verl.config.data
    dataset = load_extern_object(data.custom_cls.path, data.custom_cls.name)(
        parquet_files=data.train_files, config=data
    )
    assert [(row["input_ids"].tolist(), row["loss_mask"].tolist()) for row in dataset] == [
        (example.ids, example.mask) for example in examples
    ]
    assert verl.config.optim.betas == [0.9, 0.95] and verl.config.trainer.total_epochs * (len(examples) // 4) >= 30


@pytest.fixture
async def turn_loop(thinker):
    """turn_loop(judge) is verl's job, and what runs its first row with an engine that writes a given reply."""
    from simrl.worldmodel.stages.verl_config import gspo_job
    from simrl.worldmodel.stages.verl_hooks import TurnLoop, _judging

    jobs = []

    def turn_loop(judge, prompt):
        queries, tokenizer = thinker.queries(1, lambda query: True)[0], thinker.student.tokenizer
        verl = gspo_job(under_verl(thinker), queries, GspoSettings(max_tokens=99), judge, prompt, 2, 1e-3)
        verl.write_files()
        jobs.append(verl)

        async def run(reply):
            ids = [*tokenizer.encode(reply), tokenizer.eos_token_id][:99]

            async def generate(*_, **__):
                return SimpleNamespace(token_ids=ids, log_probs=[-1.0] * len(ids), stop_reason=None, extra_fields={})

            loop = TurnLoop(SimpleNamespace(config=verl.config), SimpleNamespace(generate=generate), tokenizer)
            row = verl.rows[0] | {"raw_prompt": verl.rows[0]["prompt"], "global_steps": 1, "session_id": 0}
            return await loop.run({}, **row)

        return verl, run

    yield turn_loop
    for verl in jobs:  # In verl, the judge's connections end with the worker.
        await _judging(str(verl.folder / "scoring.json")).score.model.close()


async def test_verls_ppo_trainer_gets_gspo_and_the_same_reward(turn_loop, serve):
    judge = serve(verdict(4))
    verl, run = turn_loop(judge.settings(), "Grade ${it}.")
    assert verl.config.actor_rollout_ref.actor.policy_loss.loss_mode == "gspo"
    truth = verl.rows[0]["extra_info"]["reply"]
    replies = f"Secret.</think>{truth}", "Secret.</think>[]", "Secret, never finished", "</think>" + "q" * 200
    outputs = [(await run(reply))[0] for reply in replies]
    assert [output.reward_score for output in outputs] == [20.5, 18, 0, 0]
    assert outputs[0].prompt_ids == verl.rows[0]["extra_info"]["prompt_ids"]
    assert judge.requests[0].messages[0]["content"] == "Grade ${it}."
    assert "Secret" not in json.dumps([request.messages for request in judge.requests])


async def test_under_verl_an_outage_drops_a_reply_and_a_refused_key_stops_the_stage(turn_loop, serve):
    verl, run = turn_loop(serve(in_turn(error(500), error(401, "bad key"))).settings(retries=0), "Grade.")
    assert (await run("</think>[]"), verl.failures()) == ([], [])
    with pytest.raises(RunFailure):
        await run("</think>[]")
    assert "bad key" in verl.failures()[0].read_text()


async def test_under_verl_a_cut_off_reply_does_not_hide_that_the_judge_is_down(turn_loop, serve):
    _, run = turn_loop(serve(error(500)).settings(retries=0), "Grade, if you can.")
    with pytest.raises(RunFailure, match="20 requests in a row"):
        for reply in ["</think>[]", "q" * 200] * 20:
            await run(reply)


def test_verl_resumes_only_under_the_same_judge_and_options(job):
    from simrl.worldmodel.stages.verl_config import gspo_job

    def folder(judge, port=1, verl=None):
        queries = job.queries(1, lambda query: True)[0]
        judge = ModelSettings(urls=f"http://127.0.0.1:{port}/v1", name=judge)
        return gspo_job(under_verl(job, verl=verl or {}), queries, GspoSettings(), judge, "", 2, 1e-3).folder

    assert folder("a", 2, {"trainer.save_freq": 5}) == (first := folder("a"))
    assert first not in (folder("b"), folder("a", verl={"actor_rollout_ref.actor.optim.lr": 0.1}))


def test_a_resumed_stage_keeps_the_figures_of_the_steps_that_its_checkpoint_holds(tmp_path):
    from simrl.worldmodel.stages.verl_launch import _earlier_steps

    for start, steps in ((0, (1, 2, 3)), (2, (3, 4, 5))):
        log = save(tmp_path / f"metrics-{start}.jsonl", [{"step": step, "data": {"loss": start}} for step in steps])
    log.write_bytes(log.read_bytes()[:-4])
    assert [(step["step"], step["loss"]) for step in _earlier_steps(tmp_path, 3, "loss")] == [(1, 0), (2, 0), (3, 2)]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"verl": {"optim.weight_decy": 0.1}}, "did you mean 'weight_decay'"),
        ({"verl": {"data.train_files": "all.parquet"}}, "give --traces instead"),
        ({"verl": {"data": {"train_files": "all.parquet"}}}, "give --traces instead"),
        ({"verl": {"trainer.default_local_dir": "of another job"}}, "beside --out"),
        ({"verl": {"trainer.save_freq": -1}}, "give 1 or more"),
        ({"batch": 1000}, "lower --batch"),
        ({"gpus_per_node": 2}, "on a CPU, verl trains in one process"),
    ],
)
def test_what_verl_would_trip_over_is_refused_before_it_starts(job, settings, problem):
    from simrl.worldmodel.stages.imitation import cpt

    with pytest.raises(InputError, match=problem):
        cpt(under_verl(job, **settings), masking=True)
