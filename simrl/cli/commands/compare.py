import json
from pathlib import Path
from typing import Annotated

import typer

from simrl.cli.options import Json
from simrl.core.console import say
from simrl.core.errors import InputError


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders that hold runs.")],
    as_json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the tables as Markdown.")] = False,
) -> None:
    """Compare the arms of finished runs, with 95% intervals over seeds and tasks."""
    if as_json and markdown:
        raise InputError("choose one of --json and --markdown")
    from simrl.runs import comparison_output as output
    from simrl.runs.comparison import compare

    if as_json:
        say(json.dumps(output.as_json(compare(folders))))
    elif markdown:
        say(output.as_markdown(compare(folders)))
    else:
        output.print_comparison(folders)
