"""`world_model=tiny`, from its config to a trained policy."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from safetensors.numpy import load_file

from simrl import InputError
from simrl.run import run
from simrl.train.plan import Plan
from tests.test_run import config, summary_of

ECHO = """\
tools:
  - name: stock
    parameters: {type: object, properties: {item: {type: string}}, required: [item]}
    sql: SELECT count FROM shelf WHERE item = :item
state:
  tables:
    shelf: {rows: 1, columns: {item: [nails], bin: {range: [10, 99]}, aisle: {range: [10, 99]}, count: [200, 450, 700]}}
perturbations: [{name: busy, probability: 0.3, max_in_a_row: 1, effect: {kind: error, message: 503 busy}}]
vars:
  count: {sql: SELECT count FROM shelf}
holdout: 0.3
tasks:
  - id: count
    prompt: How many nails are there?
    checks: [{answer: {equals: "{count}"}}]
    solution: [{name: stock, arguments: {item: nails}}, {answer: "{count}"}]
"""
SMALL = (
    *(f"world_model.tiny.{setting}" for setting in ("layers=2", "episodes=300", "test_episodes=30")),
    *(f"world_model.tiny.{setting}" for setting in ("steps=200", "batch=8", "lr=0.003")),
    *("policy.tiny.layers=2", "policy.tiny.episodes=50", "policy.tiny.steps=80"),
    *("eval.tasks=8", "eval.per_perturbation=0", "train.steps=2", "train.groups=2", "wandb.mode=disabled"),
)


def tiny(scenario, *overrides):
    cache = f"world_model.tiny.cache={scenario.parent / 'cache'}"
    return config(f"scenario={scenario}", "simulator=llm", "world_model=tiny", cache, *overrides)


@pytest.mark.slow
def test_one_world_model_is_trained_writes_the_observations_and_starts_a_policy(write, tmp_path, capsys):
    experiment = ("+experiment=world_model_start", "experiment.seeds=[0]", "~experiment.variants.plain")
    run(tiny(write("echo.yaml", ECHO), *experiment, *SMALL, f"run_dir={tmp_path}"))
    (model,), folder = (tmp_path / "cache").glob("tiny-*"), tmp_path / "from_world_model-controlled-0"
    summary = summary_of(folder)
    fidelity = summary["fidelity"]
    assert fidelity["unseen"] == "states"
    assert fidelity["reads"]["exact_match"] > 0.9 > 0.6 > fidelity["reads"]["baseline"]
    assert summary["spent"]["simulator_cached_tokens"] > 0
    assert summary["simulation"]["drift"] < 0.2
    assert f"the world model {model.name} writes every reply" in summary["training_environment"]
    parent, child = (load_file(path / "model.safetensors") for path in (model, folder / "start"))
    key = "model.layers.0.self_attn.q_proj.bias"
    assert child[key] == pytest.approx(parent[key], abs=0.5) and abs(parent[key]).max() > 3
    assert "controlled/from_world_model" in capsys.readouterr().out.partition("world models, %")[2]

    with patch("simrl.tiny.world_model_training.fine_tune", side_effect=AssertionError("it was trained again")):
        assert Plan.of(tiny(tmp_path / "echo.yaml", *SMALL)).tiny_world_model.provide() == fidelity


def test_a_dry_run_trains_nothing(write, tmp_path):
    run(tiny(write("echo.yaml", ECHO), "dry_run=true", f"run_dir={tmp_path / 'run'}"))
    assert [path.name for path in tmp_path.iterdir()] == ["echo.yaml"]


def test_the_cache_follows_what_bears_on_the_model_and_nothing_else(write):
    def folder(*overrides, text=ECHO):
        return Plan.of(tiny(write("echo.yaml", text), "eval.tasks=2", *overrides)).tiny_world_model.folder

    assert folder() == folder("seed=1", "arm=uncontrolled", "world_model.guards=false", text=f"# Nails.\n{ECHO}")
    others = [folder("world_model.tiny.steps=1"), folder("world_model.show_state=false")]
    assert len({folder(), *others, folder(text=ECHO.replace("503 busy", "busy"))}) == 4


def test_variants_share_a_start_unless_it_rests_on_what_they_change(write):
    def plans(experiment):
        whole = Plan.of(tiny(write("echo.yaml", ECHO), "eval.tasks=2", f"+experiment={experiment}"))
        return [replace(whole, config=variant) for variant in whole.config.variants()]

    full, under_trained, no_state = plans("world_model_ablations")
    assert under_trained.starts_like(full) and no_state.starts_like(full)
    assert not no_state.scores_like(full, "llm")
    primed, plain = plans("world_model_start")
    assert not plain.starts_like(primed)


@pytest.mark.parametrize(
    ("change", "overrides", "cause"),
    [
        (("    sql: SELECT count FROM shelf WHERE item = :item\n", ""), (), "echo.yaml:1: .* twin, and there is none"),
        (("    solution:", "    # solution:"), ("policy.model=x",), "needs a teacher or a solution to record"),
        (("perturbations: [", "perturbations: [Shout., "), (), "only an instruction, which the tiny world model"),
        (("checks: [", "checks: [{rubric: Kind.}, "), (), "cannot judge a rubric"),
        (("", ""), ("world_model.urls=[http://127.0.0.1:1/v1]",), "takes no urls"),
        (("", ""), ("policy.tiny.start=world_model",), "set policy.tiny.layers="),
        (("", ""), ("+experiment=sim_vs_real", "+experiment.variants.a.train.steps=1"), "a: train.steps cannot differ"),
        (("", ""), ("+experiment=sim_vs_real", "+experiment.variants.a.learner.klx=1"), "a: .*did you mean 'kl'"),
    ],
)
def test_what_it_cannot_do_is_refused_before_anything_is_trained(write, tmp_path, change, overrides, cause):
    with pytest.raises((InputError, ValueError), match=cause):
        run(tiny(write("echo.yaml", ECHO.replace(*change)), "eval.tasks=2", f"run_dir={tmp_path / 'run'}", *overrides))
    assert [path.name for path in tmp_path.iterdir()] == ["echo.yaml"]


@pytest.mark.slow
def test_one_world_model_learns_a_mixture_and_is_tested_on_a_scenario_that_it_never_saw(write):
    for name in ("nails", "screws"):
        write(f"many/{name}.yaml", ECHO.replace("nails", name))
    folder = write("many/bolts.yaml", ECHO.replace("nails", "bolts") + "    split: test\n").parent
    few = (f"world_model.tiny.{setting}" for setting in ("episodes=40", "test_episodes=4", "steps=20"))
    wanted = Plan.of(tiny(folder, *SMALL, *few)).tiny_world_model
    fidelity = wanted.provide()
    assert fidelity["unseen"] == "states" and fidelity["unseen_scenarios"]["unseen"] == "scenarios"
    assert fidelity["unseen_scenarios"]["turns"] >= 4
    vocabulary = (wanted.folder / "tokenizer.json").read_text()
    assert '"nails"' in vocabulary and '"screws"' in vocabulary and "bolts" not in vocabulary


@pytest.mark.parametrize("name", ["anvils", "zips"])
def test_it_learns_the_test_faults_if_it_scores_any_scenario_of_a_mixture(write, name):
    def learns_them(scenario):
        settings = config(f"scenario={scenario}", "simulator=llm", "world_model=tiny", "eval.tasks=2")
        return Plan.of(settings).tiny_world_model.learns_test_faults

    assert learns_them(f"[{write(f'{name}.yaml', ECHO)},mcp_perturb]") and not learns_them("mcp_perturb")
