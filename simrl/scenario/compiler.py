"""The scenario compiler: a task becomes a world model's system prompt. Pure and deterministic."""

import re
import traceback
from functools import cache, lru_cache
from typing import Any

from jinja2 import PackageLoader, StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from simrl.core.errors import InputError
from simrl.core.state import State
from simrl.models.replies import inert, inert_json
from simrl.scenario.builtin_tools import own_tools
from simrl.scenario.hidden_state import WORKSPACE
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.variables import fill_text
from simrl.scenario.wire import action, fenced
from simrl.worlds.briefing import overview
from simrl.worlds.web import has_web

SECTIONS = {
    "description": "About this system",
    "tool_definitions": "Action space",
    "initial_state": "Initial state",
    "demonstrations": "Demonstrations",
    "simulation_instruction": "Simulation instruction",
}
"""What a plain template may place as `{name}`, and the heading that each is appended under if it does not."""

_PLACEHOLDER = re.compile(rf"\{{({'|'.join(SECTIONS)})\}}")
# Prose holds braces too, so only a statement or one of our own names makes a template Jinja.
_JINJA = re.compile(
    r"\{%[-+]?\s*(extends|block|for|if|set|include|raw)\b"
    rf"|\{{\{{-?\s*({'|'.join(SECTIONS)}|tools|schema|tables|files|workspace|notes|world|examples|perturbations)\b"
)


def compile_prompt(scenario: Scenario, task: Task, *, show_state: bool = True) -> str:
    """Five parts: task description, action space, initial state, demonstrations, simulation instruction.

    Only the perturbations that the task is under appear, and without their odds: code draws them.
    The task's prompt and checks never appear, so the simulator cannot help the policy along.
    Without `show_state`, the model is told to make the state up.
    """
    values = _values(scenario, task)
    if not show_state:
        values |= {"tables": {}, "files": {}, "notes": "", "world": None}
    if scenario.template is None:
        return _domain_template(scenario).render(values).strip()
    if not scenario.template.strip():
        raise InputError.at(scenario.place("template"), "the template file is empty")
    sections = {name: _section(scenario, name, values) for name in SECTIONS}
    if _JINJA.search(scenario.template):
        return _render_users(scenario, scenario.template, values | sections)
    placed = _PLACEHOLDER.findall(scenario.template)
    rest = [f"# {SECTIONS[name]}\n\n{text}" for name, text in sections.items() if text and name not in placed]
    return "\n\n".join([_PLACEHOLDER.sub(lambda found: sections[found[1]], scenario.template).strip(), *rest])


def compile_section(scenario: Scenario, task: Task, name: str) -> str:
    """One of `SECTIONS`, as the domain's own template writes it."""
    return _section(scenario, name, _values(scenario, task))


def _values(scenario: Scenario, task: Task) -> dict[str, Any]:
    """Plain data only, since a user's template reads it."""
    offered = {tool.name for tool in task.tools}
    active = {None, *(perturbation.name for perturbation in task.perturbations)}
    with State(task.initial_state) as state:
        world = overview(state) if offered & {"web_search", "web_extractor"} and has_web(state) else None
        ddl, files = state.schema(), dict(state.files)
        tables = {} if world and not world["whole"] else state.tables()
    return {
        "description": scenario.description.strip(),
        "tools": [tool.signature() | {"output_schema": tool.output_schema} for tool in own_tools(task.tools)],
        "schema": ddl,
        "tables": tables,
        "world": world,
        "files": files,
        "workspace": WORKSPACE,
        "notes": task.notes,
        "examples": [
            {"action": action(scenario.domain, d.call), "observation": d.observation, "perturbation": d.perturbation}
            for d in scenario.demonstrations
            if d.name in offered and d.perturbation in active
        ],
        "perturbations": [
            {"name": p.name, "tools": p.tools, "instruction": fill_text(p.wording, task.vars)}
            for p in task.perturbations
        ],
    }


def _section(scenario: Scenario, name: str, values: dict[str, Any]) -> str:
    if name == "description":
        return str(values[name])
    return _domain_template(scenario).render(values, only=name).strip()


def _domain_template(scenario: Scenario) -> Template:
    return _templates().get_template(f"{scenario.domain}.md.j2")


def _render_users(scenario: Scenario, text: str, values: dict[str, Any]) -> str:
    try:
        return _parsed(text).render(values).strip()
    except TemplateSyntaxError as error:
        line, cause = error.lineno, error.message
    except Exception as error:  # A template is a small program, and may raise anything.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        line, cause = (frames[-1].lineno or 1) if frames else 1, f"{type(error).__name__}: {error}"
    raise InputError.at(scenario.place("template"), f"line {line} of the template: {cause}")


@lru_cache(maxsize=16)
def _parsed(text: str) -> Template:
    return _templates().from_string(text)


@cache
def _templates() -> ImmutableSandboxedEnvironment:
    templates = ImmutableSandboxedEnvironment(
        loader=PackageLoader("simrl.scenario"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    # These two draw at random, and a task's prompt must be the same for all of its rollouts.
    del templates.filters["random"], templates.globals["lipsum"]
    templates.globals["only"] = None
    templates.filters |= {"fenced": fenced, "inert": inert, "json": inert_json}
    return templates
