"""verl's own trainers, for real, on the CPU."""

# ruff: noqa: F811
import pytest

from simrl.rollout.cluster import RaySettings, ray_cluster
from tests.benchmark_records import load
from tests.staging import comparing_judge, locker_reasoner, warmed, world  # noqa: F401

pytestmark = pytest.mark.long


def trained(cli, stage, world, model, out, *options):
    result = cli("wm", stage, *world, "--model", model, "--out", out, "--learner", "verl", "--json", *options)
    assert result.code == 0, result.err
    steps = load(out.with_name(f"{out.name}.work") / "steps.jsonl")
    assert [step["step"] for step in steps] == list(range(1, result.json["settings"]["steps"] + 1))
    return result.json, steps


def test_cpt_lowers_the_loss(cli, world, tmp_path):
    report, steps = trained(cli, "cpt", world, "tiny", tmp_path / "cpt", "--steps", 30, "--batch", 8, "--lr", 5e-3)
    assert report["after"]["loss"] < report["before"]["loss"] / 2
    assert steps[0]["train/loss"] == pytest.approx(report["before"]["loss"], rel=0.05)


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


def test_gspo_raises_the_reward_under_a_scripted_judge(cli, serve, world, warmed, tmp_path):
    options = ["--judge", serve(comparing_judge).url, "--steps", 8, "--batch", 8]
    report, _ = trained(cli, "gspo", world, warmed, tmp_path / "gspo", *options)
    assert report["change"]["mean"] > 0
