"""The learner in this process, without Ray."""

import pytest
import torch
from safetensors.torch import load_file

from simrl import Grade, InputError, load_scenario, make_task
from simrl.core.draws import seed_for
from simrl.learn.actor import glibc_tunables
from simrl.learn.local import LocalLearner
from simrl.learn.protocol import GroupRequest
from simrl.models.local.policy import load_policy, save_policy
from simrl.tiny.model import new_model, train_tokenizer
from tests.test_run import config

pytestmark = pytest.mark.slow


class PaysForLength:
    """Gives an untrained model something to learn."""

    async def reset(self, task):
        pass

    async def grade(self, answer):
        return Grade(len(answer), success=True)


class Pool:
    answers_at_once = True

    def environments(self, count):
        return [PaysForLength() for _ in range(count)]


@pytest.fixture
def setting(tracker, tmp_path):
    torch.manual_seed(0)
    tokenizer = train_tokenizer(["a"], [], 300)
    model = new_model(tokenizer, layers=1, width=16, context=512)
    model.generation_config.eos_token_id = list(range(40))
    save_policy(model, tokenizer, tmp_path / "base")
    scenario = load_scenario(tracker())

    def start(*overrides):
        settings = config("scenario=x", f"policy.model={tmp_path / 'base'}", "learner.lr=1e-3", *overrides)
        learner = LocalLearner(settings.learner_spec, "cpu")
        learner.load(settings.policy.model, [make_task(scenario)])
        return learner

    def train(learner, step):
        learner.submit(Pool(), [GroupRequest(step, 0, make_task(scenario), 8, seed_for("training", 0, step))])
        return learner.step()

    return start, train


@pytest.mark.parametrize(
    ("rank", "has_instructions", "dtype"),
    [(2, True, torch.bfloat16), (2, False, torch.float32), (0, True, torch.float32)],
)
def test_auto_is_bfloat16_only_for_lora_on_a_cpu_that_has_it(setting, monkeypatch, rank, has_instructions, dtype):
    start, _ = setting
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: has_instructions)
    assert start(f"policy.lora_rank={rank}", "policy.dtype=auto")._model.module.dtype == dtype


def test_a_users_own_tunables_are_kept_and_win():
    ours = glibc_tunables("")
    assert ours.endswith("glibc.malloc.hugetlb=1")
    assert glibc_tunables("glibc.malloc.hugetlb=0") == f"{ours}:glibc.malloc.hugetlb=0"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lora_trains_resumes_exactly_and_is_merged_into_the_result(setting, tmp_path, dtype):
    start, train = setting
    unbroken, resumed = (start("policy.lora_rank=2", "learner.kl=0.1", f"policy.dtype={dtype}") for _ in range(2))
    train(unbroken, 1)
    unbroken.save(tmp_path / "step-1.pt")
    resumed.restore(tmp_path / "step-1.pt")
    (_, metrics), _ = train(unbroken, 2), train(resumed, 2)
    assert metrics["learner/kl"] > 0
    assert metrics["learner/logprob_gap"] < (1e-4 if dtype == "float32" else 0.05)
    assert unbroken.export(tmp_path / "a") == resumed.export(tmp_path / "b")

    assert all("lora_" in name for name in load_file(tmp_path / "a/adapter/adapter_model.safetensors"))
    base, result = (load_policy(tmp_path / name, dtype=kind)[0] for name, kind in (("base", dtype), ("a", "float32")))
    before, after = (model.model.layers[0].self_attn.v_proj.weight.float() for model in (base, result))
    assert (before != after).float().mean() > 0.99
    assert torch.equal(base.model.embed_tokens.weight.float(), result.model.embed_tokens.weight)


@pytest.mark.parametrize(("warm_up_steps", "share_kept"), [(1, 0), (0, 0.9), (2, 0.9)])
def test_momentum_is_reset_only_as_the_warm_up_ends_even_on_resuming(setting, tmp_path, warm_up_steps, share_kept):
    start, train = setting
    plain, reset = start(), start("learner.reset_momentum=true", f"train.warm_up_steps={warm_up_steps}")

    def moments(learner, name):
        return torch.cat([own[name].flatten() for own in learner._optimizer.state()["adam"]["state"].values()])

    train(plain, 1)
    first = moments(plain, "exp_avg")
    plain.save(tmp_path / "step-1.pt")
    reset.restore(tmp_path / "step-1.pt")
    train(plain, 2)
    train(reset, 2)
    assert first.abs().max() > 1e-3
    torch.testing.assert_close(moments(reset, "exp_avg"), moments(plain, "exp_avg") - (0.9 - share_kept) * first)
    assert torch.equal(moments(reset, "exp_avg_sq"), moments(plain, "exp_avg_sq"))


def test_verl_refuses_to_reset_momentum():
    with pytest.raises(ValueError, match="reset_momentum is a setting of learner=local"):
        config("scenario=x", "learner=verl", "learner.reset_momentum=true")


def test_a_prompt_that_fills_the_context_is_refused(setting):
    with pytest.raises(InputError, match=r"raise policy\.context"):
        setting[0]("policy.context=5")


def test_a_checkpoint_of_a_newer_format_is_refused_by_name(setting, tmp_path):
    torch.save({"version": 99}, tmp_path / "step-1.pt")
    with pytest.raises(InputError, match="checkpoint format 99"):
        setting[0]().restore(tmp_path / "step-1.pt")


def test_an_evaluation_recalls_turns_only_until_the_weights_change(setting, tracker, tmp_path):
    start, train = setting
    learner, tasks, passes = start("policy.lora_rank=2"), [make_task(load_scenario(tracker()))] * 4, []
    learner._model.module.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))

    def is_sampled():
        passes.clear()
        learner.evaluate(Pool(), tasks)
        return bool(passes)

    learner.save(tmp_path / "step-0.pt")
    assert (is_sampled(), is_sampled()) == (True, False)
    train(learner, 1)
    assert is_sampled()
    learner.restore(tmp_path / "step-0.pt")
    assert is_sampled()


def test_evaluation_has_its_own_temperature_and_training_keeps_the_other(setting, tracker):
    start, train = setting
    tasks = [make_task(load_scenario(tracker()))] * 8
    sampled, greedy = start(), start("policy.eval_temperature=0")
    assert len({episode.answer for episode in sampled.evaluate(Pool(), tasks)}) > 1
    assert len({episode.answer for episode in greedy.evaluate(Pool(), tasks)}) == 1
    assert train(greedy, 1)[0] == train(sampled, 1)[0]
