import shlex
from collections import Counter
from typing import Annotated

import typer

from simrl.cli.options import Json, Packs, ScenarioArgument
from simrl.cli.sections import aligned, print_section
from simrl.core.calls import to_json
from simrl.core.console import say
from simrl.core.errors import InputError
from simrl.core.text import counted, printable_line
from simrl.envs.backends import real_system
from simrl.envs.obstacles import obstacle_notes
from simrl.rollout.audit import DEFAULT_SEEDS, review
from simrl.scenario.loading import load_with_notes
from simrl.scenario.perturbation import Perturbation

_MOST_LISTED = 50


def command(
    scenario: ScenarioArgument,
    packs: Packs = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to try each task with.")] = DEFAULT_SEEDS,
    as_json: Json = False,
) -> None:
    """Check that a scenario is valid, that each task can be done under each fault, and what cheap cheats earn."""
    loaded, notes = load_with_notes(scenario, packs or ())
    reviewed = review(loaded, seeds)
    if reviewed.under_faults.impossible:
        raise InputError(*reviewed.under_faults.impossible)
    # A run scores such a scenario in simulation, and says so.
    if loaded.real and (system := real_system(loaded)).is_shared and (problems := list(system.blind_checks())):
        raise InputError(*problems)

    audits, notes = reviewed.audits, [*notes, *reviewed.notes, *obstacle_notes(loaded)]
    tasks = {
        result.task: f"unverified: {'; '.join(result.unverified)}"
        if result.unverified
        else f"verified on {counted(result.draws, 'draw')}"
        for result in audits
    }
    perturbations = {perturbation.name: _describe(perturbation) for perturbation in loaded.perturbations}
    cheats = {result.task: result.cheats for result in audits if result.cheats}
    if as_json:
        report = {"name": loaded.name, "tasks": tasks, "perturbations": perturbations, "cheats": cheats}
        say(to_json(report | {"recoveries": reviewed.under_faults.verdicts, "notes": [*map(str, notes)]}))
        return
    say(printable_line(f"{loaded.name} is valid. Tools: {', '.join(tool.name for tool in loaded.tools)}"))
    tallied = [(f"{count:,} of {len(tasks):,}", verdict) for verdict, count in Counter(tasks.values()).most_common()]
    print_section("Perturbations", aligned(perturbations.items()))
    print_section("Tasks", aligned(tasks.items() if len(tasks) <= _MOST_LISTED else tallied))
    print_section("The careful agent, under each perturbation alone", aligned(reviewed.under_faults.verdicts.items()))
    print_section("What cheats earn", aligned(_earnings(cheats)))
    print_section("Notes", map(str, notes))
    if not loaded.has_twin:
        play = f"simrl play {shlex.quote(scenario)}"
        ways = [(f"{play} --env llm --world-model URL", "a world model answers")]
        if loaded.real:
            record = f"simrl record {shlex.quote(scenario)} --out traces.jsonl"
            # A natural-language perturbation would need a world model there too.
            clean = "" if all(perturbation.effect for perturbation in loaded.perturbations) else " --condition clean"
            ways += [(f"{play} --env real{clean}", "the real server answers"), (record, "tries the solutions there")]
        print_section("Not every tool has `sql`, and there is no twin. To try the scenario", aligned(ways))


def _earnings(cheats: dict[str, dict[str, float]]) -> list[tuple[str, str]]:
    """For each cheat, the most that it earns, and on which task."""
    lines = []
    for name in dict.fromkeys(name for earned in cheats.values() for name in earned):
        rewards = {task: earned[name] for task, earned in cheats.items() if name in earned}
        first, *others = (task for task, reward in rewards.items() if reward == max(rewards.values()))
        where = f" on {first}{f' and {len(others)} more' if others else ''}" if rewards[first] else ""
        lines.append((name, f"{rewards[first]:.2g}{where}"))
    return lines


def _describe(perturbation: Perturbation) -> str:
    what = perturbation.effect.kind if perturbation.effect else "natural language (needs a world model)"
    tools = ", ".join(perturbation.tools or ["every tool"])
    held_out = "; held out from training" if perturbation.split == "test" else ""
    return (
        f"{what} on {tools}, {perturbation.describe_schedule()}; the call {perturbation.describe_execution()}{held_out}"
    )
