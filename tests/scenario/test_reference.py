"""The examples of docs/scenario-python.md, and the keys of docs/scenarios.md."""

import re
from pathlib import Path

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.rollout.scripted import TeacherAgent
from simrl.scenario.checks import _KINDS
from simrl.scenario.hidden_state import StateSpec
from simrl.scenario.schema import Limits, Reward, Scenario, TaskSpec, ToolSpec

PAGE = (Path(__file__).parents[2] / "docs/scenarios.md").read_text(encoding="utf-8")
PYTHON_PAGE = (Path(__file__).parents[2] / "docs/scenario-python.md").read_text(encoding="utf-8")


def example(start):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", PYTHON_PAGE, re.DOTALL) if block.startswith(start))


def test_every_key_and_check_is_described():
    models = (Scenario, ToolSpec, StateSpec, TaskSpec, Limits, Reward)
    keys = [field.alias or name for model in models for name, field in model.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in PAGE] + [
        kind for kind in _KINDS if f"`{{{kind}:" not in PAGE
    ] == []


async def test_the_python_examples_work_together(write):
    write("twin.py", example("from simrl import State"))
    write("draw.py", example("def restock"))
    write("teacher.py", example("from simrl import Call"))
    text = """
        tools: [{name: restock, parameters: {properties: {item: {}, count: {}}, required: [item]}}]
        tasks: [{id: restock, generator: draw.py:restock}]
        twin: twin.py:Shop
        teacher: teacher.py:careless
    """
    task = make_task(scenario := load_scenario(write("s.yaml", text)))
    async with EnvironmentSpec(scenario).opened() as environment:
        episode = await run_episode(environment, TeacherAgent(scenario.teacher, task), task)
    assert (episode.reward, episode.answer) == (1, "Done.")
