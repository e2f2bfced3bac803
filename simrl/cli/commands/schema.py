import json

from simrl.scenario.json_schema import scenario_schema


def command() -> None:
    """Print the JSON Schema of scenario files, for an editor."""
    print(json.dumps(scenario_schema(), indent=2))
