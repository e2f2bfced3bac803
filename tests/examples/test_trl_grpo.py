import asyncio
import runpy
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.learn.settings import TinySettings
from simrl.rollout.scripted import TeacherAgent

EXAMPLE = Path(__file__).parents[2] / "examples/trl_grpo.py"
BRIEF = TinySettings(layers=2, width=64, vocabulary=1200, episodes=96, steps=250, batch=8, lr=5e-3)


async def lessons():
    """The teacher's successes on the example's first tasks, and a few failures, so that a group's rewards differ."""
    scenario = load_scenario("mcp_perturb")
    tasks = [make_task(scenario, task.id, seed) for seed in range(4) for task in scenario.tasks]
    episodes = []
    async with EnvironmentSpec(scenario).opened() as environment:
        for task, luck in product(tasks, range(40)):
            episode = await run_episode(environment, TeacherAgent(scenario.teacher, replace(task, seed=luck)), task)
            if episode.grade.success or luck < 2:
                episodes.append(episode)
    return episodes


@pytest.mark.slow
def test_trl_trains_a_policy_on_the_scenarios_calls_and_rewards(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    pytest.importorskip("trl")
    from simrl.models.local.policy import weights_sha256
    from simrl.tiny.warm_start import warm_start

    start, trained = tmp_path / "start", tmp_path / "trained"
    list(warm_start(asyncio.run(lessons()), BRIEF, 256, 0, start))

    first, *_ = runpy.run_path(str(EXAMPLE))["main"](str(start), str(trained), steps=1, max_completion_length=64)
    assert first["tools/call_frequency"] > 1
    assert 0 < first["reward"] < 1
    assert first["grad_norm"] > 0
    assert weights_sha256(trained) != weights_sha256(start)
