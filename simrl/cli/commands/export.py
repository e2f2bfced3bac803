from pathlib import Path
from typing import Annotated

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Env, ModelOptions, Packs, ScenarioArgument, Under
from simrl.core.console import out
from simrl.core.files import BUNDLED, find_yaml, is_file, refuse_existing
from simrl.scenario.loading import load_scenario


@with_option_groups
def command(
    scenario: ScenarioArgument,
    *,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A folder to create.")],
    tasks: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many training tasks to draw.")] = 4096,
    test_tasks: Annotated[int, typer.Option(min=1, max=100_000, help="How many to draw for validation.")] = 300,
    seed: Annotated[int, typer.Option(help="Picks the training tasks.")] = 0,
    env: Env = "grounded",
    models: ModelOptions,
    packs: Packs = None,
    condition: Under = "perturbed",
) -> None:
    """Write a scenario as datasets and an agent loop, for verl's own command."""
    from simrl.learn.verl.dataset import LoopSettings, write_dataset

    refuse_existing(folder, "choose another --out")
    spec = models.spec(load_scenario(scenario, packs or ()), env)
    settings = LoopSettings(
        scenario=_from_anywhere(scenario, "scenarios"),
        perturbations=tuple(_from_anywhere(pack, "scenarios/packs") for pack in packs or ()),
        env=env,
        world_model=spec.world_model,
        judge=spec.judge,
        user_model=spec.user_model,
    )
    write_dataset(settings, folder, condition, tasks, test_tasks, seed)
    out.print(f"Wrote train.parquet, test.parquet and agent_loop.yaml in {folder}.", soft_wrap=True)


def _from_anywhere(reference: str, library: str) -> str:
    """verl's workers have another working directory. A bundled file keeps its name, which holds on any machine."""
    path = find_yaml(reference, "file", library).resolve()
    return reference if path.is_relative_to(BUNDLED / library) and not is_file(Path(reference)) else str(path)
