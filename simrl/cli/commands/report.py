from pathlib import Path
from typing import Annotated

import typer

from simrl.core.console import say

MOST_EPISODES = 20_000


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Runs, folders that hold runs, or files of `simrl eval --out`."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Only an earlier report is replaced.")] = Path(
        "report.html"
    ),
    episodes: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most episodes to put in the page.")
    ] = MOST_EPISODES,
) -> None:
    """Write one HTML file on runs or on evaluated agents: the result, each fault, curves and episodes."""
    from simrl.runs.report.page import write_report

    write_report(sources, out, episodes)
    say(out)
