from pathlib import Path
from typing import Annotated

import typer

from simrl.core.console import say


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders that hold runs.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Only an earlier report is replaced.")] = Path(
        "report.html"
    ),
    episodes: Annotated[int, typer.Option(min=0, metavar="N", help="The most episodes to put in the page.")] = 20_000,
) -> None:
    """Write one HTML file with the comparison, learning curves and an episode browser."""
    from simrl.runs.report.page import write_report

    write_report(folders, out, episodes)
    say(out)
