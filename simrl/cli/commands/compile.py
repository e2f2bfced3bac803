from simrl.cli.options import Json, Packs, ScenarioArgument, Seed, TaskId, Under
from simrl.core.calls import to_json
from simrl.core.console import say
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.loading import load_scenario
from simrl.scenario.tasks import make_task


def command(
    scenario: ScenarioArgument,
    task_id: TaskId = None,
    seed: Seed = 0,
    packs: Packs = None,
    condition: Under = "perturbed",
    as_json: Json = False,
) -> None:
    """Print the world model's system prompt for a task."""
    loaded = load_scenario(scenario, packs or ())
    task = make_task(loaded, task_id, seed).under(loaded.perturbations_for(condition))
    prompt = compile_prompt(loaded, task)
    tools = [tool.signature() for tool in task.tools]
    say(to_json({"system_prompt": prompt, "tools": tools, "task_prompt": task.prompt}) if as_json else prompt)
