"""What each learner exports is the model that it trained, in the layout of the model that it started from."""

import json
import re
from random import Random
from types import SimpleNamespace

import pytest
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file

from simrl.core.errors import RunFailure
from simrl.learn.export import export_model
from simrl.learn.lora import with_lora
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.supervised import SupervisedSettings, fit
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import read_pretrained
from simrl.models.sampling import SampleRequest, Trajectory
from tests.architectures import save_random_model
from tests.servers import SMOLLM
from tests.test_run import config

pytestmark = pytest.mark.slow

IDS = torch.arange(50, 62)[None]
CASES = [
    *((family, rank) for family in ("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_without_vision") for rank in (0, 2)),
    ("qwen3_moe", 2),
    ("falcon_h1", 2),
]


def logits(model):
    with torch.no_grad():
        return model(input_ids=IDS, use_cache=False).logits.float()


def served(folder):
    """As a server loads it: by the class that its config names."""
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    return getattr(transformers, name).from_pretrained(folder, dtype=torch.float32)


def example(first=50):
    trajectory = Trajectory.starting((first, 51, 52))
    trajectory.add_sampled(range(53, 62), [0.0] * 9)
    return trajectory


def train(model):
    list(fit(model, [example()], SupervisedSettings(steps=2, batch=1, lr=0.2, seed=0)))


def layout(folder):
    """The class and the weights' names. Experts are one tensor or one each, and vLLM reads both."""
    names = {re.sub(r"experts\..*", "experts", name) for name in load_file(folder / "model.safetensors")}
    return json.loads((folder / "config.json").read_text())["architectures"], names


def assert_exported(folder, base, trained):
    exported, untrained = ((logits(served(model)) - trained).abs().max() for model in (folder, base))
    print(f"Largest difference from the trained logits: exported {exported:.1e}, untrained {untrained:.1e}")
    assert exported < 1e-5 and untrained > 0.05
    assert layout(folder) == layout(base)
    assert {path.name for path in folder.iterdir()} - {"adapter"} == {path.name for path in base.iterdir()}
    if (folder / "adapter").exists():
        assert (logits(PeftModel.from_pretrained(served(base), folder / "adapter")) - trained).abs().max() < 1e-5


@pytest.mark.parametrize(("family", "rank"), CASES)
def test_the_local_learners_export_is_the_trained_model(family, rank, tmp_path):
    start = read_pretrained(base := save_random_model(family, tmp_path / "base"))
    model = with_lora(start.load(), rank, seed=0) if rank else start.load()
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    train(model)
    trained = logits(model)
    export_model(start, model, tmp_path / "out")
    assert_exported(tmp_path / "out", base, trained)


def test_the_files_of_a_model_on_the_hub_are_fetched_by_name_and_may_be_absent():
    folder = read_pretrained(SMOLLM).local_folder(["preprocessor_config.json", "generation_config.json"])
    assert (folder / "generation_config.json").is_file() and not (folder / "preprocessor_config.json").exists()


def test_an_export_that_loads_as_another_model_is_refused_and_replaces_nothing(tmp_path):
    start = read_pretrained(save_random_model("qwen3_5", tmp_path / "base"))
    model = start.load()
    model.config.text_config.hidden_act = "relu"  # The layers were built with another.
    (out := tmp_path / "out").mkdir()
    (out / "earlier").touch()
    with pytest.raises(RunFailure, match="does not load again as it was saved"):
        export_model(start, model, out)
    assert [path.name for path in out.iterdir()] == ["earlier"]


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_the_multimodal_class_samples_text_as_it_scores_it(family, tmp_path):
    model = read_pretrained(save_random_model(family, tmp_path)).load()
    requests = [SampleRequest(tuple(range(50, 50 + length)), 4, Random(length)) for length in (3, 7, 7)]
    for request, sample in zip(requests, LocalModel(model).sampler(Drawing((), 1.0)).sample(requests), strict=True):
        ids = torch.tensor([request.context + sample.ids])
        scores = model(input_ids=ids).logits[0, -5:-1].log_softmax(-1)[range(4), sample.ids]
        assert sample.logprobs == pytest.approx(scores.tolist(), abs=1e-4)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_checkpoint_of_the_text_only_class_resumes_in_the_models_own(rank, tmp_path):
    base, settings = save_random_model("qwen3_5_moe", tmp_path / "base"), config("scenario=x").learner
    models = transformers.AutoModelForCausalLM.from_pretrained(base).float(), read_pretrained(base).load()
    models = [with_lora(model, rank, seed=0) if rank else model for model in models]
    old, new = (PolicyOptimizer(LocalModel(model), settings, 1e-2, 1.0) for model in models)
    groups = [[(example(50), 1.0), (example(60), 0.0)]]
    old.update(groups, 1)
    torch.save(old.state(), tmp_path / "step-1.pt")
    new.restore(torch.load(tmp_path / "step-1.pt"))
    old.update(groups, 2), new.update(groups, 2)
    assert torch.allclose(*map(logits, models), atol=1e-5)


class TestUnderVerl:
    """Through verl's own code for building a model, writing a checkpoint and joining its shards."""

    @pytest.fixture(autouse=True)
    def one_rank(self, tmp_path):
        torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'rendezvous'}", rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()

    def checkpoint(self, family, rank, folder):
        """The model section of verl's config, and the logits of the weights as verl's merger rounds them."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
        from verl.utils.model import get_hf_auto_model_class
        from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

        from simrl.learn.verl.architecture import adapt_to_model
        from simrl.learn.verl.options import compose_verl

        start = read_pretrained(save_random_model(family, folder / "base"))
        own = {"path": start.source, "lora_rank": rank, "lora_alpha": 2 * rank}
        adapt_to_model(composed := compose_verl("sft_trainer_engine", {"model": own}, {}, ""), start.config, "")
        options = composed.model
        model = get_hf_auto_model_class(start.config).from_pretrained(start.source, dtype=torch.float32)
        if rank:
            engine = SimpleNamespace(model_config=SimpleNamespace(**options, target_parameters=None))
            model = FSDPEngine._build_lora_module(engine, model)
        train(model)
        unrounded = logits(model)
        for weight in model.parameters():
            weight.data = weight.data.bfloat16().float()
        trained = logits(model)
        print(f"Largest change of a logit in bfloat16: {(rounding := (trained - unrounded).abs().max()):.1e}")
        assert rounding < 0.02
        fully_shard(model, mesh=init_device_mesh("cpu", (1,), mesh_dim_names=("fsdp",)))
        contents = {"save_contents": ["model"]}
        manager = FSDPCheckpointManager(model, processing_class=start.tokenizer, checkpoint_config=contents)
        manager.save_checkpoint(str(folder / "checkpoint"))
        return options, trained

    @pytest.mark.parametrize(("family", "rank"), CASES)
    def test_the_export_is_the_trained_model(self, family, rank, tmp_path):
        from simrl.learn.verl.export import export_checkpoint

        options, trained = self.checkpoint(family, rank, tmp_path)
        export_checkpoint(tmp_path / "checkpoint", tmp_path / "out", options)
        assert_exported(tmp_path / "out", tmp_path / "base", trained)

    def test_adapters_that_find_no_layer_are_refused(self, tmp_path):
        from simrl.learn.verl.export import export_checkpoint

        options, _ = self.checkpoint("qwen3_5", 2, tmp_path)
        options.target_modules = ["q_proj"]
        with pytest.raises(RunFailure, match="does not fit the model"):
            export_checkpoint(tmp_path / "checkpoint", tmp_path / "out", options)
        assert not (tmp_path / "out").exists()

    @pytest.mark.long
    def test_beside_a_gpu_it_exports_in_a_process_of_its_own(self, tmp_path, monkeypatch):
        from simrl.learn.verl import export

        options, trained = self.checkpoint("qwen3_5", 2, tmp_path)
        monkeypatch.setattr(export, "has_gpu", lambda: True)
        monkeypatch.setattr(export, "export_model", None)
        export.export_checkpoint(tmp_path / "checkpoint", tmp_path / "out", options)
        assert_exported(tmp_path / "out", tmp_path / "base", trained)


@pytest.mark.long
def test_a_whole_run_under_verl_exports_the_adapters_that_it_trained(tracker, tmp_path):
    from peft import LoraConfig, get_peft_model

    from tests.learn.verl.test_learner import train as run_command

    base, run = save_random_model("qwen3_5_moe", tmp_path / "base"), tmp_path / "run"
    brief = ("train.steps=2", "train.groups=1", "train.group_size=2", "eval.tasks=1", "policy.turn_tokens=6")
    # An untrained model earns nothing, so only the entropy term can move its weights.
    moved = ("+learner.verl.actor_rollout_ref.actor.entropy_coeff=100.0", "learner.lr=0.1")
    policy = (f"policy.model={base}", "policy.context=512", "policy.lora_rank=2")
    learner = ("learner=verl", "learner.device=cpu", "wandb.mode=disabled")
    run_command(f"scenario={tracker()}", *brief, *moved, *policy, *learner, f"run_dir={run}")

    shards = torch.load(run / "checkpoints/step-2/actor/model_world_size_1_rank_0.pt", weights_only=False)
    model = get_peft_model(served(base), LoraConfig(r=2, lora_alpha=4, target_modules="all-linear"))
    model.load_state_dict({name: weight.to_local().bfloat16() for name, weight in shards.items()})
    assert_exported(run / "policy", base, logits(model))
