"""Which tokens each stage learns from, and what verl is handed."""

# ruff: noqa: F811
import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ray import cloudpickle

from simrl.core.errors import InputError, RunFailure
from simrl.models.chat import ModelSettings
from simrl.models.sampling import Sample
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

    folder = shutil.copytree(job.trainee.source, job.settings.work / "thinker")
    with (folder / "chat_template.jinja").open("a") as template:
        template.write(_OPENS_A_THOUGHT)
    return Job.of(job.scenario, job.settings.model_copy(update={"model": str(folder)}), save_untrained)


def under_verl(job, **settings):
    return replace(job, settings=job.settings.model_copy(update={"learner": "verl"} | settings))


def learned(job, example):
    runs = groupby(zip(example.ids, example.mask, strict=True), key=lambda pair: pair[1])
    return [job.trainee.format.decode([token for token, _ in run]) for is_learned, run in runs if is_learned]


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
    monkeypatch.setattr(job.trainee, "context", len(job.trainee.format.example(first.messages()).ids) - 1)
    stage = cpt(job, masking=False)
    assert learned(job, stage.examples[0]) == [f"{first.turns[0].reply}<|end|>"] and stage.data["turns_past_context"]
    assert max(len(example.ids) for example in stage.examples) <= job.trainee.context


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
        (reply,), text = learned(job, example), job.trainee.format.decode(example.ids)
        assert "\n</think>\n\n**Environment Observation:**\n" in reply and text.endswith(reply)
        assert text.count("<think>") == 1 and "step by step" not in text


def test_verls_workers_get_the_same_ids_and_masks(job):
    from simrl.learn.verl.supervised import as_batch
    from simrl.worldmodel.stages.imitation import cpt

    stage = cpt(under_verl(job, verl={"optim.betas": [0.9, 0.95]}, steps=30), masking=True)
    batch = as_batch(stage.examples[:4], stage.verl.config, pad_id=0)
    sent = zip(batch["input_ids"].unbind(), batch["loss_mask"].unbind(), strict=True)
    assert sorted((ids.tolist(), mask.tolist()) for ids, mask in sent) == sorted(
        (example.ids, example.mask) for example in stage.examples[:4]
    )
    assert (stage.verl.config.optim.betas, stage.verl.config.optim.total_training_steps) == ([0.9, 0.95], 30)


def gspo(job, judge=None, prompt="", **settings):
    from simrl.worldmodel.stages.gspo import Gspo

    asking = SimpleNamespace(spent={})
    return Gspo(under_verl(job, **settings), GspoSettings(max_tokens=99), asking, Scorer("mcp", None, prompt), judge)


@pytest.fixture
async def remote_play(thinker):
    """remote_play(judge, prompt) is a turn, and what plays it as in verl's worker, with a given reply."""
    from simrl.worldmodel.stages.turns import _judge

    tokenizer, query, judges = thinker.trainee.tokenizer, thinker.queries(1, lambda query: True)[0][0], []

    def remote_play(judge, prompt):
        player = cloudpickle.loads(cloudpickle.dumps(gspo(thinker, judge, prompt).player))
        judges.append(judge)

        async def play(reply):
            ids = (*tokenizer.encode(reply), tokenizer.eos_token_id)[:99]

            async def sample(*_):
                return Sample(ids, (-1.0,) * len(ids), stopped=ids[-1] == tokenizer.eos_token_id)

            return await player.play(SimpleNamespace(sample=sample), query, Random(0))

        return query, play

    yield remote_play
    for judge in judges:  # In verl, the judge's connections end with the worker.
        await _judge(judge.model_dump_json(exclude_defaults=True)).close()


async def test_under_verl_a_reply_gets_the_same_reward(remote_play, thinker, serve):
    judge = serve(verdict(4))
    query, play = remote_play(judge.settings(), "Grade ${it}.")
    replies = f"Secret.</think>{query.reply}", "Secret.</think>[]", "Secret, never finished", "</think>" + "q" * 200
    played = [await play(reply) for reply in replies]
    assert [episode.reward for episode, _ in played] == [20.5, 18, 0, 0]
    tokens = played[0].trajectory
    assert tokens.ids[: tokens.mask.index(1)] == thinker.trainee.format.conversation(query.messages).ids
    assert judge.requests[0].messages[0]["content"] == "Grade ${it}."
    assert "Secret" not in json.dumps([request.messages for request in judge.requests])


async def test_under_verl_an_outage_drops_a_reply_and_a_refused_key_stops_the_stage(remote_play, serve):
    _, play = remote_play(serve(in_turn(error(500), error(401, "bad key"))).settings(retries=0), "Grade.")
    assert (await play("</think>[]")).episode.reward is None
    with pytest.raises(RunFailure, match="bad key"):
        await play("</think>[]")


async def test_under_verl_a_cut_off_reply_does_not_hide_that_the_judge_is_down(remote_play, serve):
    _, play = remote_play(serve(error(500)).settings(retries=0), "Grade, if you can.")
    with pytest.raises(RunFailure, match="20 requests in a row"):
        for reply in ["</think>[]", "q" * 200] * 20:
            await play(reply)


def test_verl_resumes_only_under_the_same_judge_and_options(job):
    def folder(judge, port=1, verl=None):
        return gspo(job, ModelSettings(urls=f"http://127.0.0.1:{port}/v1", name=judge), verl=verl or {}).verl.folder

    assert folder("a", 2, {"trainer.save_freq": 5}) == (first := folder("a"))
    assert first not in (folder("b"), folder("a", verl={"actor_rollout_ref.actor.optim.lr": 0.1}))


def test_verl_is_given_gspo_and_an_option_that_it_would_not_read_is_named(job, capsys):
    config = gspo(job, verl={"data.shuffle": False, "trainer.save_freq": 5}).verl.config
    assert config.actor_rollout_ref.actor.policy_loss.loss_mode == "gspo"
    assert "Warning: --verl data.shuffle: no effect" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"--verl data\.shufle: .* did you mean 'shuffle'"):
        gspo(job, verl={"data.shufle": False})


def test_a_stopped_stage_goes_on_from_its_checkpoint_and_keeps_it_until_the_export_is_proved(job, monkeypatch):
    from simrl.learn.verl import export
    from simrl.worldmodel.stages import verl_training
    from simrl.worldmodel.stages.imitation import cpt

    job = under_verl(job, verl={"trainer.save_freq": 2, "trainer.logger": []}, steps=5)
    verl, trainer, log = cpt(job, masking=True).verl, Mock(save=Path.mkdir), job.settings.work / "steps.jsonl"
    monkeypatch.setattr(verl_training, "_cluster", lambda *_: nullcontext())
    monkeypatch.setattr(export, "export_checkpoint", Mock(side_effect=[RunFailure("other logits"), None]))

    def train(*losses):
        step = Mock(side_effect=[*({"loss": loss} for loss in losses), RunFailure("stopped")])
        verl_training.train_with_verl(job, verl, nullcontext(trainer), step, "loss", job.settings.out)

    with pytest.raises(RunFailure, match="stopped"):
        train(1, 2, 3)
    log.write_text("")  # As by another job with the same --out.
    with pytest.raises(RunFailure, match="other logits"):
        train(30, 40, 50)
    trainer.restore.assert_called_once_with(verl.folder / "checkpoints/global_step_2")
    assert [path.name for path in verl.folder.glob("checkpoints/global_*")] == ["global_step_5"]
    train()
    assert [(step["step"], step["loss"]) for step in load(log)] == [(1, 1), (2, 2), (3, 30), (4, 40), (5, 50)]
    assert not (verl.folder / "checkpoints").exists()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"verl": {"optim.weight_decy": 0.1}}, "did you mean 'weight_decay'"),
        ({"verl": {"data.train_files": "all.parquet"}}, "give --traces instead"),
        ({"verl": {"data": {"train_files": "all.parquet"}}}, "give --traces instead"),
        ({"verl": {"trainer.default_local_dir": "of another job"}}, "beside --out"),
        ({"verl": {"trainer.save_freq": -1}}, "give 1 or more"),
        ({"gpus_per_node": 2}, "on a CPU, verl trains in one process"),
    ],
)
def test_what_verl_would_trip_over_is_refused_before_it_starts(job, settings, problem):
    from simrl.worldmodel.stages.imitation import cpt

    with pytest.raises(InputError, match=problem):
        cpt(under_verl(job, **settings), masking=True)
