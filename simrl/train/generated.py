"""Generated scenarios that a run trains on beside its own, so that the policy learns more than one set of tools."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from simrl.core.console import progress_bars
from simrl.core.draws import digest
from simrl.core.errors import InputError, suggest
from simrl.core.files import write_text, written_whole
from simrl.train.config import GeneratedSettings
from simrl.train.parts import Part, read_parts

PREFIX = "generated/"
"""Of their names, since the run's own scenarios may be generated ones too."""


def generated_parts(settings: GeneratedSettings, run_dir: Path) -> list[Part]:
    """Their files are written once and kept with the run, which so resumes whatever a later release would generate."""
    folder = run_dir / f"generated-{digest(settings.count, settings.without)[:6]}"
    if not folder.exists():
        _generate(settings, folder)
    return [
        replace(part, scenario=part.scenario.model_copy(update={"name": PREFIX + part.scenario.name})).staggered()
        for part in read_parts([str(folder)], (), None)
    ]


def mixed_in(own: Mapping[str, Part], generated: Mapping[str, Part], share: float) -> list[Part]:
    """Both kinds, weighted so that the generated ones have this share together."""
    total = sum(part.weight for part in own.values())
    return [
        *(replace(part, weight=(1 - share) * part.weight / total) for part in own.values()),
        *(replace(part, weight=share / len(generated)) for part in generated.values()),
    ]


def kept_faults(settings: GeneratedSettings) -> list[str]:
    from simrl.expansion.generation.faults import FAULTS

    for fault in (fault for fault in settings.without if fault not in FAULTS):
        raise InputError(f"train.generated.without: there is no fault {fault!r}{suggest(fault, FAULTS)}")
    return [fault for fault in FAULTS if fault not in settings.without]


def _generate(settings: GeneratedSettings, folder: Path) -> None:
    from simrl.expansion.generation.entities import read_source
    from simrl.expansion.generation.scenarios import Generator
    from simrl.worlds.domains import BUNDLED_DOMAINS

    generator = Generator(list(map(read_source, sorted(BUNDLED_DOMAINS.glob("*.yaml")))), faults=kept_faults(settings))
    with written_whole(folder) as scratch, progress_bars() as bars:
        for scenario in map(generator, bars.track(range(settings.count), description="generating scenarios")):
            write_text(scratch / f"{scenario.name}.yaml", scenario.text)
