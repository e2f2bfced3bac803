import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Env, Json, Packs, ScenarioArgument, WorldModelOptions
from simrl.core.calls import to_json
from simrl.core.console import err, out, say
from simrl.core.errors import InputError, Place, RunFailure
from simrl.core.traces import read_traces
from simrl.scenario.loading import load_scenario
from simrl.worldmodel.fidelity import GOOD, MEASURES, POOR, score, summarise, with_probes
from simrl.worldmodel.replay import relocated, replay_all, task_of

_VERDICTS = {
    "good": f"every measure is at least {GOOD:.0%}, on the tools that the traces call.",
    "untested": "the replies agree, but the traces do not go where faults lead a policy. Use `simrl record --probes`.",
    "fair": f"a measure, or one tool's errors or repeats, is under {GOOD:.0%}. Read the worst turns before you train.",
    "poor": f"a measure is under {POOR:.0%}. Do not trust what a policy learns from this simulator.",
}
_SHOWN_CHARACTERS = 300


@with_option_groups
def command(
    scenario: ScenarioArgument,
    path: Annotated[Path, typer.Option("--traces", metavar="FILE", help="Real episodes: JSON Lines of OpenAI chats.")],
    env: Env = "grounded",
    task_id: Annotated[
        str | None,
        typer.Option(
            "--task", metavar="ID", help="Whose state the traces began in. By default their own, or the first."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="By default each trace's own, or 0.")] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="PATH", help="The folder in the traces that stands for /workspace.")
    ] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst turns to show.")] = 5,
    packs: Packs = None,
    as_json: Json = False,
    *,
    models: WorldModelOptions,
) -> None:
    """Replay real traces against a simulator, and score its replies against the real ones."""
    loaded = load_scenario(scenario, packs or ())
    spec = models.spec(loaded, env)
    recorded = read_traces(path)
    traces, probes = map(list, zip(*with_probes(recorded), strict=True))
    if workspace and workspace.rstrip("/"):
        traces = [relocated(trace, workspace.rstrip("/")) for trace in traces]
    called, known = {e.call.name for trace in traces for e in trace.exchanges}, {tool.name for tool in loaded.tools}
    if not called & known:
        found = f"they call {', '.join(map(repr, sorted(called)))}" if called else "they hold no answered call"
        raise InputError.at(Place(str(path)), f"the traces call no tool of {loaded.name!r}: {found}")
    tasks = [task_of(trace, loaded, task_id, seed) for trace in traces]

    spec.check_replies(list({p.name: p for task in tasks for p in task.perturbations}.values()))
    asyncio.run(spec.preflight(tasks))
    replays = asyncio.run(replay_all(spec, traces, tasks))
    failures = [f"{replay.trace.place}: {replay.failure}" for replay in replays if replay.failure]
    if failures and not any(observation for replay in replays for observation in replay.simulated):
        raise RunFailure(f"the simulator answered no call; {failures[0]}")
    scores = [turn for replay, probe in zip(replays, probes, strict=True) for turn in score(replay, loaded, probe)]
    report = summarise(scores, worst, [tool.name for tool in loaded.tools])
    for failure in failures:
        err.print(f"{failure}; the rest of this trace counts as missed", soft_wrap=True)
    if as_json:
        say(to_json(report | {"traces": len(recorded), "probes": len(traces) - len(recorded), "env": env}))
    else:
        _show(report)


def _show(report: dict[str, Any]) -> None:
    table = Table("tool", box=None, pad_edge=False, collapse_padding=True)
    table.columns[0].overflow = "fold"
    for heading in (
        "turns",
        "exact\nmatch",
        "structure",
        "error\nagreement",
        "errors\nreproduced",
        "read after\nwrite",
        "repeated\nwrites",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, shares in (*report["tools"].items(), ("all tools", report)):
        cells = ("-" if shares[measure] is None else f"{shares[measure]:.0%}" for measure in MEASURES)
        table.add_row(_brief(name)[1:-1], str(shares["turns"]), *cells)
    out.print(table)
    unseen = report["unseen"]
    gaps = ["any error"] if unseen["errors"] else []
    for what, names in (("a call of", unseen["tools"]), ("a repeated call of", unseen["repeated_writes"])):
        gaps += [f"{what} {', '.join(_brief(name)[1:-1] for name in names)}"] if names else []
    if gaps:
        out.print(f"\nNot in the traces, and so not judged: {'; '.join(gaps)}.", soft_wrap=True)
    if report["verdict"] in ("fair", "poor"):
        out.print("\nA trace that began in another state than the task's also misses; see --task and --workspace.")
    for miss in report["worst"]:
        where = f"{miss['trace']}, probe {miss['probe']}" if miss["probe"] else miss["trace"]
        out.print(f"\n{where}, turn {miss['turn']}: misses {', '.join(miss['missed'])}", style="bold", soft_wrap=True)
        out.print(f"  call       {_brief(miss['name'])[1:-1]} {_brief(miss['arguments'])}", soft_wrap=True)
        out.print(f"  real       {_brief(miss['real'])}", soft_wrap=True)
        simulated = "(no observation)" if miss["simulated"] is None else _brief(miss["simulated"])
        out.print(f"  simulated  {simulated}", soft_wrap=True)
    out.print(f"\nFidelity is {report['verdict']}: {_VERDICTS[report['verdict']]}", style="bold", soft_wrap=True)


def _brief(value: Any) -> str:
    """On one line, with control characters spelt out."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
