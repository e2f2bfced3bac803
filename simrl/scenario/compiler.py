"""The scenario compiler: a task becomes a world model's system prompt. Pure and deterministic."""

import json
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from simrl.core.calls import to_json
from simrl.core.state import State
from simrl.scenario.hidden_state import WORKSPACE
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text


def compile_prompt(scenario: Scenario, task: Task) -> str:
    """Five parts: task description, action space, initial state, demonstrations, simulation instruction.

    Only the perturbations that the task is under appear, and without their odds: code draws them.
    The task's prompt and checks never appear, so the simulator cannot help the policy along.
    """
    offered = {tool.name for tool in task.tools}
    active = {None, *(perturbation.name for perturbation in task.perturbations)}
    with State(task.image) as state:
        ddl, tables, files = state.schema(), state.tables(), dict(state.files)
    return (
        _templates()
        .get_template(f"{scenario.domain}.md.j2")
        .render(
            description=scenario.description.strip(),
            tools=task.tools,
            schema=ddl,
            tables=tables,
            files=files,
            workspace=WORKSPACE,
            notes=task.notes,
            demonstrations=[d for d in scenario.demonstrations if d.name in offered and d.perturbation in active],
            perturbations=[
                {"name": p.name, "tools": p.tools, "instruction": fill_text(p.wording, task.vars)}
                for p in task.perturbations
            ],
        )
        .strip()
    )


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("simrl.scenario"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "fenced": fenced,
        "json": to_json,
        "indented_json": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    }
    return templates
