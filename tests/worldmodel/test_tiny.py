"""`world_model=tiny`, from its config to a trained policy."""

import json
from dataclasses import replace

import pytest

from simrl import InputError
from simrl.learn.plan import Plan
from simrl.run import run
from tests.test_run import config, summary_of

ECHO = """\
tools:
  - name: stock
    parameters: {type: object, properties: {item: {type: string}}, required: [item]}
    sql: SELECT count FROM shelf WHERE item = :item
state:
  tables:
    shelf: {rows: 1, columns: {item: [nails], bin: {range: [10, 999]}, count: {range: [1, 4]}}}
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
    *("world_model.tiny.layers=1", "world_model.tiny.width=32", "world_model.tiny.episodes=300"),
    *("world_model.tiny.test_episodes=30", "world_model.tiny.steps=200", "world_model.tiny.batch=16"),
    *("policy.tiny.layers=1", "policy.tiny.width=32", "policy.tiny.episodes=50", "policy.tiny.steps=80"),
    *("eval.tasks=8", "eval.per_perturbation=0", "train.steps=2", "train.groups=2", "wandb.mode=disabled"),
)


def tiny(scenario, *overrides):
    cache = f"world_model.tiny.cache={scenario.parent / 'cache'}"
    return config(f"scenario={scenario}", "simulator=llm", "world_model=tiny", cache, *overrides)


@pytest.mark.slow
def test_one_world_model_is_trained_writes_the_observations_and_starts_a_policy(write, tmp_path, capsys):
    run(
        tiny(
            write("echo.yaml", ECHO),
            "+experiment=world_model_start",
            "experiment.seeds=[0]",
            *SMALL,
            f"run_dir={tmp_path}",
        )
    )
    (model,) = (tmp_path / "cache").glob("tiny-*")
    primed, plain = (summary_of(tmp_path / f"{name}-controlled-0") for name in ("from_world_model", "plain"))
    fidelity = plain["fidelity"]
    assert fidelity == primed["fidelity"] == json.loads((model / "fidelity.json").read_text())
    assert fidelity["unseen"] == "states"
    assert fidelity["reads"]["exact_match"] > 0.9 > 0.6 > fidelity["reads"]["baseline"]
    assert plain["spent"]["simulator_requests"] > 0
    assert plain["simulation"]["drift"] < 0.2
    assert f"the world model {model.name} writes every reply" in plain["training_environment"]
    shown = capsys.readouterr().out
    assert "start/plain began from other weights" in shown
    assert "world models, %, beside the gain" in shown


def test_a_dry_run_trains_nothing(write, tmp_path):
    run(tiny(write("echo.yaml", ECHO), "dry_run=true", f"run_dir={tmp_path / 'run'}"))
    assert [path.name for path in tmp_path.iterdir()] == ["echo.yaml"]


def test_the_cache_follows_what_bears_on_the_model_and_nothing_else(write):
    def folder(*overrides, text=ECHO):
        return Plan.of(tiny(write("echo.yaml", text), "eval.tasks=2", *overrides)).tiny_world.folder

    assert folder() == folder("seed=1", "arm=uncontrolled", "world_model.guards=false", text=f"# Nails.\n{ECHO}")
    others = [folder("world_model.tiny.steps=1"), folder("world_model.show_state=false")]
    assert len({folder(), *others, folder(text=ECHO.replace("503 busy", "busy"))}) == 4


def test_variants_share_a_start_unless_it_rests_on_what_they_change(write):
    def plans(experiment):
        whole = Plan.of(tiny(write("echo.yaml", ECHO), "eval.tasks=2", f"+experiment={experiment}"))
        return [replace(whole, config=variant) for variant in whole.config.variants()]

    full, under_trained, no_state = plans("world_model_ablations")
    assert under_trained.starts_like(full) and no_state.starts_like(full)
    assert no_state.scores_like(full.identity(), "grounded") and not no_state.scores_like(full.identity(), "llm")
    primed, plain = plans("world_model_start")
    assert not plain.starts_like(primed)


@pytest.mark.parametrize(
    ("change", "overrides", "cause"),
    [
        (("    sql: SELECT count FROM shelf WHERE item = :item\n", ""), (), "echo.yaml:1: .* twin, and there is none"),
        (("    solution:", "    # solution:"), ("policy.model=x",), "needs a teacher or a solution to record"),
        (("perturbations: [", "perturbations: [Shout., "), (), "only a sentence, which the tiny world model cannot"),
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
