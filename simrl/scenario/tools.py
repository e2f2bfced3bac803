"""Tools as the policy is offered them, and their names in SQL and Python."""

import re
from typing import Any

from simrl.core.calls import Tool
from simrl.scenario.effects import Paginate
from simrl.scenario.parameters import with_argument
from simrl.scenario.schema import Scenario, ToolSpec

_CURSOR = {"type": ["string", "null"], "description": "To continue a paged reply, the cursor that it gave."}


def offer(tool: ToolSpec, scenario: Scenario) -> Tool:
    """The tool as every arm and every environment shows it, whichever perturbations are on."""
    parameters = tool.parameters
    if (paging := pagination_of(tool, scenario)) and paging.cursor_argument not in tool.properties:
        parameters = with_argument(parameters, paging.cursor_argument, _CURSOR)
    reshaped = any(p.covers(tool.name) and (p.effect is None or p.effect.reshapes) for p in scenario.perturbations)
    # SQL answers with a list of rows, whatever the tool that it stands in for promised.
    return Tool(tool.name, tool.description, parameters, None if reshaped or tool.sql else tool.output_schema)


def pagination_of(tool: ToolSpec, scenario: Scenario) -> Paginate | None:
    effects = (p.effect for p in scenario.perturbations if p.covers(tool.name))
    return next((effect for effect in effects if isinstance(effect, Paginate)), None)


def sql_names(arguments: dict[str, Any]) -> dict[str, Any]:
    """SQL cannot say `:page-size`, so such an argument is also bound as `:page_size`."""
    return {re.sub(r"\W", "_", name): value for name, value in arguments.items()} | arguments


def method_name(tool: str) -> str:
    return re.sub(r"\W", "_", tool)
