"""Tools as the policy is offered them, and their names in SQL and Python."""

import re
from typing import Any

from simrl.core.calls import Tool
from simrl.scenario.parameters import with_argument
from simrl.scenario.schema import Scenario, ToolSpec


def offer(tool: ToolSpec, scenario: Scenario) -> Tool:
    """The tool as every arm and every environment shows it, whichever perturbations are on."""
    parameters = tool.parameters
    effects = [perturbation.effect for perturbation in scenario.perturbations if perturbation.covers(tool.name)]
    for name, schema in {k: v for effect in effects if effect for k, v in effect.added_arguments(tool).items()}.items():
        parameters = with_argument(parameters, name, schema)
    reshaped = any(effect is None or effect.reshapes for effect in effects)
    # SQL answers with a list of rows, and HTTP with a status, whatever the tool that they stand in for promised.
    is_kept = not (reshaped or (tool.sql and tool.reply == "rows") or tool.http)
    return Tool(tool.name, tool.description, parameters, tool.output_schema if is_kept else None)


def sql_names(arguments: dict[str, Any]) -> dict[str, Any]:
    """SQL cannot say `:page-size`, so such an argument is also bound as `:page_size`."""
    return {re.sub(r"\W", "_", name): value for name, value in arguments.items()} | arguments


def method_name(tool: str) -> str:
    return re.sub(r"\W", "_", tool)
