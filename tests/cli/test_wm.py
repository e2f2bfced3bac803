# ruff: noqa: F811
import json
import shutil

import pytest

from simrl.core.files import locked
from tests.benchmark_records import load, record, save
from tests.servers import error
from tests.staging import comparing_judge, locker_reasoner, reasoned, report_of, warmed, world  # noqa: F401


@pytest.mark.slow
def test_cpt_lowers_the_loss_on_unseen_states_and_leaves_a_world_model(cli, world, warmed):
    report = report_of(warmed)
    assert report["after"]["loss"] < report["before"]["loss"] / 4
    assert report["split"] == {"by": "state", "share": 0.3}
    assert 0 < report["data"]["masked_turns"] < sum(report["data"]["turns"].values())
    assert [step["step"] for step in load(warmed.with_name("cpt.work") / "steps.jsonl")] == list(range(1, 81))
    few = save(warmed.with_name("few.jsonl"), load(world[2])[:20])
    fidelity = cli("fidelity", world[0], "--traces", few, "--env", "llm", "--world-model", warmed, "--json")
    assert fidelity.json["exact_match"] > 0.1


@pytest.mark.slow
def test_sft_lowers_the_loss_of_unseen_reasoning_and_a_rerun_asks_for_nothing(cli, serve, world, warmed, tmp_path):
    reasoner, judge = serve(locker_reasoner), serve(comparing_judge)
    command = [
        "wm",
        "sft",
        *world,
        "--model",
        warmed,
        "--reasoner",
        reasoner.url,
        "--judge",
        judge.url,
        "--samples",
        1,
    ]
    report = cli(*command, "--out", tmp_path / "sft", "--steps", 30, "--batch", 8, "--lr", 5e-3, "--json").json
    assert report == report_of(tmp_path / "sft") and report["earlier"] == report_of(warmed)
    assert report["after"]["loss"] < report["before"]["loss"] / 2
    chosen = load(tmp_path / "sft.work/reasoning.jsonl")
    assert {choice["verdict"] for choice in chosen} == {"kept"} and len(reasoner.requests) == len(chosen)
    sides = [{choice["trajectory"] for choice in chosen if choice["split"] == side} for side in ("train", "test")]
    assert all(sides) and not sides[0] & sides[1]

    asked = len(reasoner.requests), len(judge.requests)
    again = cli(*command, "--out", tmp_path / "again", "--steps", 1)
    assert again.code == 0 and "Requests: 0 sent" in again.out
    assert (len(reasoner.requests), len(judge.requests)) == asked


@pytest.mark.slow
@pytest.mark.parametrize("judged", [True, False], ids=["a scripted judge", "the rule alone"])
def test_gspo_raises_the_reward_on_unseen_states(cli, serve, world, warmed, tmp_path, judged):
    judge = ["--judge", serve(comparing_judge).url] if judged else []
    options = ["--steps", 12, "--batch", 8, *judge]
    result = cli("wm", "gspo", *world, "--model", warmed, "--out", tmp_path / "gspo", *options)
    report = report_of(tmp_path / "gspo")
    assert report["change"]["low"] > 0 and report["after"]["exact_match"] > report["before"]["exact_match"]
    assert ("the rule's alone" in result.out, "rubric" in report["after"]) == (not judged, judged)
    assert report["data"]["train_examples"] <= report["data"]["train_traces"]


@pytest.mark.slow
def test_lora_is_merged_into_a_plain_folder_and_changes_only_linear_layers(cli, world, warmed, tmp_path):
    from safetensors.torch import load_file

    options = ["--lora-rank", 4, "--steps", 10, "--batch", 8, "--lr", 5e-3, "--json"]
    report = cli("wm", "cpt", *world, "--model", warmed, "--out", tmp_path / "lora", *options).json
    assert report["after"]["loss"] < report["before"]["loss"]
    start, trained = (load_file(folder / "model.safetensors") for folder in (warmed, tmp_path / "lora"))
    assert {name for name in trained if not trained[name].equal(start[name])} == {
        n for n in start if "_proj.weight" in n
    }


@pytest.mark.slow
def test_sampling_defaults_that_transformers_would_not_save_do_not_lose_the_model(cli, world, warmed, tmp_path):
    usual = {"temperature": 0.6, "top_p": 0.9, "max_new_tokens": 1}
    (shutil.copytree(warmed, tmp_path / "start") / "generation_config.json").write_text(json.dumps(usual))
    options = ["--model", tmp_path / "start", "--out", tmp_path / "out", "--steps", 1, "--test-size", 0]
    assert cli("wm", "cpt", *world, *options).code == 0
    saved = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert (saved["temperature"], saved["top_p"]) == (0.6, 0.9) and saved["max_new_tokens"] > 1


@pytest.mark.slow
def test_weights_that_were_not_copied_whole_are_refused(cli, world, warmed, tmp_path):
    weights = shutil.copytree(warmed, tmp_path / "start") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    result = cli("wm", "cpt", *world, "--model", weights.parent, "--out", tmp_path / "out")
    assert result.code == 2 and "cannot load the model" in result.err


@pytest.mark.slow
def test_another_scenario_may_be_split_otherwise_and_the_benchmark_tells_the_model_from_its_namesake(
    cli, world, warmed, write, tmp_path
):
    other, out = write("other.yaml", f"extends: {world[0]}\nname: other"), tmp_path / warmed.name
    options = [
        "wm",
        "cpt",
        other,
        *world[1:],
        "--model",
        warmed,
        "--out",
        out,
        "--steps",
        1,
        "--test-size",
        0,
        "--json",
    ]
    assert cli(*options).json["split"] == {"by": "state", "share": 0.3}
    assert cli(*options, "--split-by", "trajectory", "--force").json["split"] == {"by": "trajectory", "share": 0.1}

    data = save(tmp_path / "data/mcp_test.jsonl", [record(0)]).parent
    infer = ["bench", "infer", "--data-dir", data, "--output-dir", tmp_path / "results", "--max-tokens", 2]
    first, again, namesake = (cli(*infer, "--model-base-url", folder) for folder in (warmed, warmed, out))
    assert (first.code, again.code, namesake.code) == (0, 0, 2) and "weights was" in namesake.err


@pytest.mark.slow
def test_a_judge_that_fails_at_the_end_does_not_lose_the_model(cli, serve, world, warmed, tmp_path):
    out = tmp_path / "gspo"
    judge = serve(lambda request: error(401, "the key has expired") if out.exists() else comparing_judge(request))
    options = ["--steps", 1, "--batch", 4, "--lr", 0.01, "--test-size", 16, "--judge", judge.url]
    result = cli("wm", "gspo", *world, "--model", warmed, "--out", out, *options)
    assert result.code == 1 and "the key has expired" in result.err and "trained model is in" in result.err
    assert (out / "model.safetensors").is_file() and report_of(out)["after"] is None


@pytest.mark.slow
def test_files_that_appear_in_the_destination_are_kept_and_so_is_the_model(cli, serve, world, warmed, write, tmp_path):
    judge = serve(lambda request: write("out/notes.txt", "mine") and comparing_judge(request))
    options = ["--model", warmed, "--out", tmp_path / "out", "--steps", 1, "--batch", 1, "--test-size", 0]
    with locked(tmp_path / "out.work"):
        assert "another command is using" in cli("wm", "cpt", *world, *options).err
    result = cli("wm", "gspo", *world, *options, "--judge", judge.url)
    (kept,) = tmp_path.glob("out.work/model-*/model.safetensors")
    assert result.code == 1 and str(kept.parent) in result.err and (tmp_path / "out/notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_reasoner_that_is_never_right_stops_sft_and_its_samples_can_be_read(cli, serve, world, warmed, tmp_path):
    reasoner = serve(reasoned("Who knows.", "[]"))
    options = ["--reasoner", reasoner.url, "--samples", 1]
    result = cli("wm", "sft", *world, "--model", warmed, "--out", tmp_path / "sft", *options)
    assert result.code == 1 and "below threshold" in result.err and "the rule's alone" in result.err
    assert not (tmp_path / "sft").exists() and load(tmp_path / "sft.work/reasoning.jsonl")[0]["observation"] == "[]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "options", "problem"),
    [
        ("cpt", ["--holdout", 0.5], "would test it on what it has learned"),
        ("gspo", ["--split-by", "trajectory"], "would test it on what it has learned"),
        ("cpt", ["--context", 8], "raise --context"),
        ("gspo", ["--max-tokens", 5000], "with room for a reply"),
        ("cpt", ["--model", "./no/such/folder"], "cannot load the model './no/such/folder'"),
    ],
)
def test_a_stage_that_would_mislead_or_not_fit_is_refused(cli, world, warmed, tmp_path, stage, options, problem):
    result = cli("wm", stage, *world, "--model", warmed, "--out", tmp_path / "model", *options)
    assert result.code == 2 and problem in result.err and not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("stage", "options", "problem"),
    [
        ("cpt", ["--lr", "nan"], "--lr: "),
        ("cpt", ["--holdout", 1], "--holdout: should be less than 1"),
        ("cpt", ["--seed", 2**70], "--seed: "),
        ("cpt", ["--dtype", "bfloat16"], "would round most updates away"),
        ("cpt", ["--lora-rank", 8], "drop --lora-rank"),
        ("cpt", ["--verl", "optim.lr=1"], "need --learner verl"),
        ("cpt", ["--learner", "verl", "--verl", "optim.lr"], "expected KEY=VALUE"),
        ("cpt", ["--learner", "verl", "--gpus-per-node", 3], "does not divide among 3 GPUs"),
        ("cpt", ["--learner", "verl", "--nodes", 2], "give --ray-address"),
        ("sft", ["--reasoner", "http://127.0.0.1:1/v1", "--threshold", 26], "--threshold: "),
        ("gspo", ["--group-size", 1], "--group-size: "),
        ("gspo", ["--judge-prompts", "."], "--judge-prompts needs --judge"),
    ],
)
def test_options_are_checked_before_anything_is_read_or_written(cli, tmp_path, stage, options, problem):
    result = cli("wm", stage, "mcp_perturb", "--traces", "absent", "--model", "tiny", "--out", tmp_path / "m", *options)
    assert result.code == 2 and problem in result.err and not any(tmp_path.iterdir())
