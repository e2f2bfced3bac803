import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from simrl.cli.asking import asker, with_model
from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Json, WorldModelOptions
from simrl.cli.sections import aligned, print_section
from simrl.core.calls import to_json
from simrl.core.console import err, progress_bars, say
from simrl.core.draws import digest
from simrl.core.errors import InputError, suggest
from simrl.core.files import write_once, write_text, writing
from simrl.core.text import printable_line
from simrl.models.chat import ChatModel, ModelSettings
from simrl.worlds.domains import BUNDLED_DOMAINS, HELD_OUT_DOMAINS

_SOURCE = "a domain or a theme, by path or name, or a SQLite file. Repeatable."
_DRAFTS = 4


@with_option_groups
def command(
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Gets one .yaml file a scenario.")],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many scenarios.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="The same one gives the same files.")] = 0,
    sources: Annotated[
        list[str] | None, typer.Option("--from", metavar="SOURCE", help=f"In place of the bundled domains: {_SOURCE}")
    ] = None,
    held_out: Annotated[
        list[str] | None, typer.Option("--hold-out", metavar="SOURCE", help=f"Only to test on: {_SOURCE}")
    ] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=1, help="The share of the scenarios that come from held-out sources.")
    ] = 0.2,
    without: Annotated[
        list[str] | None, typer.Option(metavar="FAULT", help="A kind of fault to leave out. Repeatable.")
    ] = None,
    subjects: Annotated[
        list[str] | None,
        typer.Option("--draft", metavar="SENTENCE", help="Have the model draft one more domain. Repeatable."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; by default, one a core.")] = None,
    as_json: Json = False,
    *,
    models: WorldModelOptions,
) -> None:
    """Write whole scenarios that differ in their tables, tools, tasks and faults. No model is needed."""
    from simrl.expansion.generation.entities import read_source
    from simrl.expansion.generation.faults import FAULTS
    from simrl.expansion.generation.scenarios import Generator
    from simrl.worlds.batch import building

    for fault in set(without or ()) - FAULTS.keys():
        raise InputError(f"--without: there is no fault {fault!r}{suggest(fault, FAULTS)}")
    if bool(subjects) != bool(settings := models.settings()):
        raise InputError("--draft SENTENCE and --world-model URL go together: the model drafts a domain about it")
    trained: Sequence[str | Path] = sources or ([] if held_out else sorted(BUNDLED_DOMAINS.glob("*.yaml")))
    tested: Sequence[str | Path] = held_out or ([] if sources else sorted(HELD_OUT_DOMAINS.glob("*.yaml")))
    read = [*map(read_source, trained), *(read_source(source, is_held_out=True) for source in tested)]
    if settings:
        read += map(read_source, _drafted(settings, subjects or (), out / "domains"))
    names = [source.name for source in read]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"two sources are named {name!r}; give each once, to --from or to --hold-out")
    generator = Generator(read, seed, holdout, [fault for fault in FAULTS if fault not in (without or ())])

    traits: defaultdict[str, set[str]] = defaultdict(set)
    tests = dropped = 0
    with building(generator, range(count), jobs or os.cpu_count() or 1) as scenarios, progress_bars() as bars:
        for scenario in bars.track(scenarios, count, description="scenarios"):
            with writing(path := out / f"{scenario.name}.yaml"):
                write_once(path, scenario.text.encode(), "move it, or choose another --out")
            tests, dropped = tests + scenario.is_held_out, dropped + scenario.dropped
            for trait, values in scenario.traits.items():
                traits[trait].update(values)

    distinct = {trait: len(values) for trait, values in traits.items()}
    if as_json:
        report = {"out": str(out), "scenarios": count, "held_out": tests, "dropped": dropped, "distinct": distinct}
        say(to_json(report))
        return
    say(f"Wrote {count:,} verified scenarios to {out}: {count - tests:,} to train on and {tests:,} held out.")
    print_section("Distinct", aligned([(trait, f"{number:,}") for trait, number in distinct.items()]))
    say(f"\nNext: python -m simrl.run {shlex.quote(f'+scenario={out}')}")


def _drafted(settings: ModelSettings, subjects: Sequence[str], folder: Path) -> list[Path]:
    """The files of the domains that verified. One that an earlier command drafted is not drafted again."""
    from simrl.expansion.generation.drafting import draft_domain
    from simrl.worlds.drafting import InvalidDrafts

    paths = {subject: folder / f"drafted_{int(digest(subject), 16) % 10**6:06d}.yaml" for subject in subjects}

    async def draft_all(model: ChatModel) -> None:
        for subject, path in paths.items():
            try:
                if not path.exists():
                    write_text(path, await draft_domain(subject, path.name, asker(model, subject), _DRAFTS))
            except InvalidDrafts as failure:
                err.print(printable_line(f"Left out {subject!r}: {failure}"), soft_wrap=True)

    with_model(settings, "draft a domain", draft_all)
    return [path for path in paths.values() if path.exists()]
