"""verl's own workers and trainer, for real, on the CPU."""

# ruff: noqa: F811
import pytest

from simrl.rollout.cluster import RaySettings, ray_cluster
from tests.benchmark_records import load
from tests.servers import error
from tests.staging import comparing_judge, locker_reasoner, warmed, world  # noqa: F401

pytestmark = pytest.mark.long


def trained(cli, stage, world, model, out, *options):
    result = cli("wm", stage, *world, "--model", model, "--out", out, "--learner", "verl", "--json", *options)
    assert result.code == 0, result.err
    steps = load(out.with_name(f"{out.name}.work") / "steps.jsonl")
    assert [step["step"] for step in steps] == list(range(1, result.json["settings"]["steps"] + 1))
    return result.json, steps


@pytest.mark.fragile
def test_cpt_lowers_the_loss_and_gspo_trains_what_it_leaves_on_the_judges_scores(cli, serve, world, tmp_path):
    options = ["--steps", 30, "--batch", 8, "--lr", 5e-3, "--test-size", 16]
    report, steps = trained(cli, "cpt", world, "tiny", tmp_path / "cpt", *options)
    assert report["after"]["loss"] < report["before"]["loss"] / 2
    assert steps[0]["train/loss"] == pytest.approx(report["before"]["loss"], rel=0.05)

    options = ["--judge", serve(comparing_judge).url, "--steps", 2, "--batch", 4, "--test-size", 0]
    _, steps = trained(cli, "gspo", world, tmp_path / "cpt", tmp_path / "gspo", *options)
    for step in steps:
        assert step["critic/score/mean"] == pytest.approx(step["reward"], abs=1e-4) and step["rubric"] > 0
        assert step["actor/grad_norm"] > 0 and step["training/rollout_probs_diff_max"] < 1e-4
    assert (tmp_path / "gspo/model.safetensors").read_bytes() != (tmp_path / "cpt/model.safetensors").read_bytes()


def test_sft_with_lora_lowers_the_loss_on_a_cluster(cli, serve, world, warmed, tmp_path):
    options = [
        "--reasoner",
        serve(locker_reasoner).url,
        "--samples",
        1,
        "--lora-rank",
        4,
        "--steps",
        20,
        "--batch",
        8,
    ]
    with ray_cluster(RaySettings(address="local"), num_cpus=16, num_gpus=1):
        import ray

        cluster = ["--ray-address", ray.get_runtime_context().gcs_address]
        report, _ = trained(cli, "sft", world, warmed, tmp_path / "sft", "--lr", 0.01, *options, *cluster)
    assert report["after"]["loss"] < 0.95 * report["before"]["loss"]


def test_gspo_resumes_after_its_judge_refuses_the_key_and_raises_the_reward(cli, serve, world, warmed, tmp_path):
    def expiring(request):
        has_checkpoint = any(tmp_path.glob("gspo.work/verl-*/checkpoints/*.txt"))
        return error(401, "the key has expired") if has_checkpoint else comparing_judge(request)

    options = ["--judge-name", "judge", "--steps", 8, "--batch", 8, "--verl", "trainer.save_freq=3"]
    command = ["wm", "gspo", *world, "--model", warmed, "--out", tmp_path / "gspo", "--learner", "verl", *options]
    stopped = cli(*command, "--judge", serve(expiring).url)
    assert stopped.code == 1 and "the key has expired" in stopped.err and "same command resumes" in stopped.err
    earlier = load(tmp_path / "gspo.work/steps.jsonl")
    report, steps = trained(
        cli, "gspo", world, warmed, tmp_path / "gspo", *options, "--judge", serve(comparing_judge).url
    )
    assert steps[:3] == earlier[:3] and report["change"]["mean"] > 0
