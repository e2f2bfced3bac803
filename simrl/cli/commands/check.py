import asyncio
import shlex
from collections import Counter
from typing import Annotated

import typer

from simrl.cli.options import Json, Packs, ScenarioArgument
from simrl.cli.sections import aligned, print_section
from simrl.core.calls import to_json
from simrl.core.errors import InputError
from simrl.core.text import printable_line
from simrl.envs.backends.requirements import blind_checks
from simrl.rollout.audit import audit
from simrl.scenario.loading import load_with_notes
from simrl.scenario.perturbation import Perturbation

_MOST_LISTED = 50


def command(
    scenario: ScenarioArgument,
    packs: Packs = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to try each task with.")] = 10,
    as_json: Json = False,
) -> None:
    """Check that a scenario is valid, that each solution succeeds, and that doing nothing fails."""
    loaded, notes = load_with_notes(scenario, packs or ())
    audits = asyncio.run(audit(loaded, seeds))
    problems = [problem for result in audits for problem in result.problems]
    if loaded.real and loaded.real.url:
        problems += blind_checks(loaded, loaded.real)
    elif loaded.real and not loaded.real.is_stand_in:
        notes += blind_checks(loaded, loaded.real)
    if problems:
        raise InputError(*problems)

    tasks = {
        result.task: f"unverified: {'; '.join(result.unverified)}"
        if result.unverified
        else f"verified on {result.draws} {'draw' if result.draws == 1 else 'draws'}"
        for result in audits
    }
    perturbations = {perturbation.name: _describe(perturbation) for perturbation in loaded.perturbations}
    if as_json:
        print(
            to_json({"name": loaded.name, "tasks": tasks, "perturbations": perturbations, "notes": [*map(str, notes)]})
        )
        return
    print(printable_line(f"{loaded.name} is valid. Tools: {', '.join(tool.name for tool in loaded.tools)}"))
    tallied = [(f"{count:,} of {len(tasks):,}", verdict) for verdict, count in Counter(tasks.values()).most_common()]
    print_section("Perturbations", aligned(perturbations.items()))
    print_section("Tasks", aligned(tasks.items() if len(tasks) <= _MOST_LISTED else tallied))
    print_section("Notes", map(str, notes))
    if not loaded.has_twin:
        play = f"simrl play {shlex.quote(scenario)}"
        ways = [(f"{play} --env llm --world-model URL", "a world model answers")]
        if loaded.real:
            record = f"simrl record {shlex.quote(scenario)} --out traces.jsonl"
            ways += [(f"{play} --env real", "the real server answers"), (record, "tries the solutions there")]
        print_section("Not every tool has `sql`, and there is no twin. To try the scenario", aligned(ways))


def _describe(perturbation: Perturbation) -> str:
    what = perturbation.effect.kind if perturbation.effect else "a sentence (needs a world model)"
    tools = ", ".join(perturbation.tools or ["every tool"])
    held_out = "; held out from training" if perturbation.split == "test" else ""
    return (
        f"{what} on {tools}, {perturbation.describe_schedule()}; the call {perturbation.describe_execution()}{held_out}"
    )
