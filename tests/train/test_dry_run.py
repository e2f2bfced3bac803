import re

import pytest

from simrl import InputError
from simrl.core.errors import RunFailure
from simrl.core.files import BUNDLED
from simrl.run import run
from tests.servers import SMOLLM, error
from tests.test_run import config

GPUS = {
    "one_gpu": "1 (learner 1 x 1)",
    "one_node": "8 (learner 1 x 4, world_model 1 x 4)",
    "multi_node": "48 (learner 4 x 8, world_model 4 x 4)",
}


@pytest.fixture
def dry_run(capsys, tmp_path, monkeypatch):
    def dry_run(*overrides):
        (folder := tmp_path / "here").mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        run(config("scenario=mcp_perturb", "dry_run=true", "eval.tasks=5", *overrides))
        assert list(folder.iterdir()) == []
        return capsys.readouterr().out

    return dry_run


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted({path.stem for path in BUNDLED.glob("conf/preset/*.yaml")} - {"cpu"}))
def test_each_gpu_preset_passes(preset, dry_run):
    printed = dry_run(f"+preset={preset}")
    assert f"GPUs: {GPUS[preset]}." in printed
    assert "verl accepts its config" in printed
    assert ("Simulator tokens" in printed) == (preset != "one_gpu")
    assert printed.endswith("The dry run found no fault.\n")


@pytest.mark.slow
def test_a_prompt_that_does_not_fit_the_policy_is_refused(dry_run):
    assert re.search(r"longest prompt takes \d\d\d of its 4,096", dry_run(f"policy.model={SMOLLM}"))
    with pytest.raises(InputError, match=r"raise policy\.context"):
        dry_run(f"policy.model={SMOLLM}", "policy.context=64")


@pytest.mark.slow
def test_a_mistyped_folder_is_a_fault(dry_run):
    with pytest.raises(InputError, match=r"here/nowhere': this is not a folder with a config\.json"):
        dry_run("policy.model=./nowhere")


def test_a_world_model_with_too_short_a_context_is_refused(dry_run):
    with pytest.raises(InputError, match="context is 33,000"):
        dry_run("simulator=llm", "world_model=agentworld_35b", "world_model.launch.arguments=['--max-model-len=33000']")


@pytest.mark.slow
def test_each_replica_must_answer(dry_run, serve):
    up, down = serve(lambda request: "Hi"), serve(lambda request: error(500, "no capacity"))
    assert f"answers at {up.url}" in dry_run("simulator=llm", f"world_model.urls=[{up.url}]")
    with pytest.raises(RunFailure, match=r"world_model does not answer.*no capacity"):
        dry_run("simulator=llm", f"world_model.urls=[{up.url},{down.url}]")


@pytest.mark.slow
async def test_the_estimate_is_near_what_a_world_model_is_sent(tracker, serve):
    import asyncio

    from simrl import run_episode
    from simrl.rollout.scripted import ScriptedAgent
    from simrl.train.estimate import simulator_tokens
    from simrl.train.plan import Plan

    server = serve(lambda request: '[{"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}, {"id": 5}]')
    brief = ("train.steps=4", "train.groups=1", "train.group_size=2", "eval.tasks=1")
    plan = Plan.of(config(f"scenario={tracker()}", "simulator=llm", f"world_model.urls=[{server.url}]", *brief))
    (task,) = [group.task for group in plan.groups(1)]
    async with plan.specs["llm"]["tracker"].opened() as environment:
        await run_episode(environment, ScriptedAgent(task.solution), task)
    sent = sum(len(message["content"]) for request in server.requests for message in request.messages)
    typical = (await asyncio.to_thread(simulator_tokens, plan))["typical"]
    assert typical.requests == 8 + 2 * 2
    assert typical.read == pytest.approx(typical.requests * sent / 4, rel=0.2)


@pytest.mark.slow
def test_the_estimate_counts_thoughts_as_measured_or_else_as_assumed(dry_run, serve):
    def tokens(*overrides):
        printed = " ".join(dry_run("simulator=llm", "world_model.guards=false", *overrides).split())
        found = re.search(r"and ([\d,]+) written, in ([\d,]+) requests", printed)
        written, requests = (int(number.replace(",", "")) for number in found.groups())
        return written / requests, printed

    thinking = serve(lambda request: f"<think>{'Let me see. ' * 500}</think>[]")
    brief = serve(lambda request: "[]")
    (long, printed), (short, _) = (tokens(f"world_model.urls=[{server.url}]") for server in (thinking, brief))
    assert long > 1000 > 50 > short and "as measured on one episode" in printed
    assumed, printed = tokens("world_model=agentworld_35b")
    assert assumed == pytest.approx(2000, rel=0.1) and "max_tokens allows 32,768" in printed


@pytest.mark.slow
def test_a_guided_run_counts_its_guides_apart(dry_run, serve):
    served = "simulator=llm", "world_model.guards=false", f"world_model.urls=[{serve(lambda request: '[]').url}]"
    printed = dry_run(*served, "train.steps=10", "train.warm_up_steps=7")
    assert "Training: 192 episodes" in printed and "Guides: up to 56 more" in printed
