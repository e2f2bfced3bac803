import json

from simrl.core.console import say
from simrl.scenario.json_schema import scenario_schema


def command() -> None:
    """Print the JSON Schema of scenario files, for an editor."""
    say(json.dumps(scenario_schema(), indent=2))
