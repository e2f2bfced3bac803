import asyncio
import os
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.asking import with_model
from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Json, ScenarioArgument, WorldModelOptions
from simrl.cli.sections import aligned, print_section
from simrl.core.calls import to_json
from simrl.core.console import err, progress_bars, say
from simrl.core.errors import InputError
from simrl.core.files import BUNDLED, YAML_SUFFIXES, is_file, refuse_existing, write_text
from simrl.core.traces import read_traces
from simrl.scenario.assembly import find
from simrl.scenario.loading import load_scenario

_MOST_LISTED = 20


@with_option_groups
def command(
    scenario: ScenarioArgument,
    out: Annotated[Path, typer.Option(metavar="NEW.yaml", help="The scenario to write, beside NEW.tasks.jsonl.")],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many environments to make.")] = 1_000,
    traces: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the seeds from these traces, and not from the tasks.")
    ] = None,
    goals: Annotated[int, typer.Option(min=1, max=8, help="The most goals that one task asks for.")] = 3,
    scale: Annotated[int, typer.Option(min=1, max=100, help="How many times their size tables may grow to.")] = 4,
    holdout: Annotated[
        float | None, typer.Option(help="The share of seeds kept for testing. By default, the scenario's holdout.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same one gives the same files.")] = 0,
    wordings: Annotated[int, typer.Option(min=1, max=1_000, help="How often a model rewords each seed.")] = 8,
    as_json: Json = False,
    *,
    models: WorldModelOptions,
) -> None:
    """Grow a scenario's tasks, or traces, into many verified environments.

    States vary, tables grow and goals are composed with no model. Given one, it also rewords the prompts.
    """
    from simrl.expansion.expansion import expand, find_seeds
    from simrl.expansion.rephrasing import rephrased
    from simrl.expansion.synthesis import Difficulty

    if holdout is not None and not 0 <= holdout < 1:
        raise InputError("--holdout is a share from 0 to below 1, such as 0.2")
    out = out if out.suffix in YAML_SUFFIXES else Path(f"{out}.yaml")
    tasks_file, settings = out.with_suffix(".tasks.jsonl"), models.settings()
    _refuse_existing(out, tasks_file)
    source = load_scenario(scenario)
    recorded = read_traces(traces) if traces else None
    seeds, skipped = asyncio.run(find_seeds(source, recorded, source.holdout if holdout is None else holdout))
    refused: Counter[str] = Counter()
    if settings:
        seeds, refused = with_model(settings, "reword the seeds", lambda m: rephrased(m, source, seeds, wordings, seed))
    with progress_bars() as bars:
        bar = bars.add_task("environments", total=count)
        expansion = asyncio.run(expand(source, seeds, count, Difficulty(goals, scale), seed, lambda: bars.advance(bar)))

    _refuse_existing(out, tasks_file)  # Minutes may have passed.
    write_text(tasks_file, expansion.tasks_text())
    write_text(out, expansion.scenario_text(_as_named_in(out, find(scenario)), tasks_file.name))
    report = {"scenario": str(out), "asked": count} | expansion.report()
    report |= {"dropped_wordings": dict(refused.most_common()), "skipped": [*map(str, skipped)]}
    if as_json:
        say(to_json(report))
    else:
        _show(report)
    if source.teacher:
        err.print("The source's teacher does not know the new tasks, and is left out.", soft_wrap=True)


def _refuse_existing(*paths: Path) -> None:
    for path in paths:
        refuse_existing(path, "move it, or choose another --out")


def _as_named_in(out: Path, source: Path) -> str:
    """A bundled scenario goes by its name, unless that would mean a file beside the new one."""
    is_shadowed = any(is_file(out.with_name(source.stem + suffix)) for suffix in ("", *YAML_SUFFIXES))
    if source.resolve().parent == BUNDLED.resolve() / "scenarios" and not is_shadowed:
        return source.stem
    return os.path.relpath(source.parent.resolve() / source.name, out.parent.resolve())


def _show(report: Mapping[str, Any]) -> None:
    made = report["environments"]
    say(f"Wrote {made:,} verified environments: {report['train']:,} to train on and {report['test']:,} to test on.")
    if made < report["asked"]:
        say(f"That is short of {report['asked']:,}. For more, add seeds or variables, raise --scale, or add a model.")
    spread = "{least} to {most}, median {median}".format_map
    variety = {
        "goals": ", ".join(f"{times:,} with {goals}" for goals, times in report["by_goals"].items()),
        "distinct": ", ".join(f"{number:,} {name}" for name, number in report["distinct"].items()),
        "varied rows": spread(report["rows"]) if report["rows"]["most"] else "none",
        "calls to solve": spread(report["calls"]),
    }
    seeds = {n: f"{s['split']}, in {s['environments']:,}; {s['note']}".rstrip("; ") for n, s in report["seeds"].items()}
    print_section("Variety", aligned(variety.items()))
    print_section("Seeds", _first(aligned(seeds.items())))
    print_section("Left out", _first(report["skipped"]))
    print_section("Candidates dropped", aligned(report["dropped"].items()))
    print_section("Wordings dropped", aligned(report["dropped_wordings"].items()))
    say(f"\nNext: simrl check {shlex.quote(report['scenario'])}")


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"and {more:,} more, which --json lists"] if more > 0 else lines
