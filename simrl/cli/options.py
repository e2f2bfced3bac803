"""Arguments that several commands share."""

from typing import Annotated

import typer

from simrl.envs.factory import Kind
from simrl.scenario.schema import Condition

ScenarioArgument = Annotated[
    str,
    typer.Argument(metavar="SCENARIO", help="A path, or a name in ./scenarios or among the bundled ones."),
]
Packs = Annotated[
    list[str] | None,
    typer.Option("--perturbations", metavar="PACK", help="Add a pack of perturbations, by path or name. Repeatable."),
]
TaskId = Annotated[str | None, typer.Option("--task", metavar="ID", help="By default, the first task.")]
Seed = Annotated[int, typer.Option("--seed", help="Picks the variables, the state and the faults.")]
Env = Annotated[Kind, typer.Option("--env", help="What answers the calls.")]
Under = Annotated[
    Condition,
    typer.Option("--condition", help="Which perturbations are on: none, the training ones, the test ones, or all."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
