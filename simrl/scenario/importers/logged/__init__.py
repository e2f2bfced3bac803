"""The faults in a system's logs, as perturbations with their measured rates.

`calls` reads the episodes. `errors` and `results` find what went wrong in them, and `schedules` measures when each
fault comes and for how long. `wordings`, `unmarked`, `durations` and `rules` each answer one question about an error.
"""

from collections.abc import Sequence

from simrl.core.traces import Trace
from simrl.scenario.importers.logged.calls import episodes_of
from simrl.scenario.importers.logged.errors import find_errors
from simrl.scenario.importers.logged.findings import Findings
from simrl.scenario.importers.logged.results import find_bad_results
from simrl.scenario.schema import ToolSpec


def find_faults(traces: Sequence[Trace], tools: Sequence[ToolSpec]) -> Findings:
    episodes = episodes_of(traces, tools)
    findings = Findings(episodes)
    find_errors(episodes, tools, findings)
    find_bad_results(episodes, findings)
    return findings
