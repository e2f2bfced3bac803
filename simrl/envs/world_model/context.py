"""Whether tasks fit a world model's context."""

from collections.abc import Iterable

from simrl.core.errors import EnvironmentFailure, InputError, RunFailure
from simrl.models.chat import ContextOverflow, ModelSettings
from simrl.models.opening import opened_model
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task

_ROOM_FOR_TURNS = 0.1
"""The share of the context that the system prompt must leave free."""
CHARACTERS_A_TOKEN = 4
"""For a server that cannot count. Generous for JSON, so that a guess seldom refuses what would fit."""


async def check_context(
    scenario: Scenario, tasks: Iterable[Task], settings: ModelSettings, *, show_state: bool = True
) -> None:
    """Raises InputError if the largest system prompt leaves no room for turns."""
    prompts = ((compile_prompt(scenario, task, show_state=show_state), task) for task in tasks)
    largest = max(prompts, key=lambda pair: len(pair[0]), default=None)
    if largest is None:
        return
    prompt, task = largest
    try:
        async with opened_model(settings) as model:
            if (context := await model.context_length()) is None:
                return
            counted = await model.count_tokens([{"role": "system", "content": prompt}])
    except ContextOverflow:
        counted = None
    except EnvironmentFailure as failure:
        raise RunFailure(f"the world model does not answer: {failure}") from None
    tokens = counted or len(prompt) // CHARACTERS_A_TOKEN
    if context and tokens > context * (1 - _ROOM_FOR_TURNS):
        spec = scenario.task(task.id)
        raise InputError.at(
            (spec if spec.state else scenario).place("state"),
            f"the state and tools of task {task.id!r} make a prompt of {'' if counted else 'about '}{tokens:,} tokens, "
            f"which leaves no room for turns in the world model's context of {context:,}; "
            "give the task less state or fewer tools, or serve a longer context",
        )
