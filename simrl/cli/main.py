"""Gathers the subcommands. Each imports what is slow to load only when it runs."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from simrl.cli import commands
from simrl.core.console import exit_on_error, say
from simrl.core.errors import InputError

_TO_TRAIN = "To train, run `python -m simrl.run +scenario=NAME`."


def build_app() -> typer.Typer:
    app = typer.Typer(
        help=f"Write, check and try scenarios. {_TO_TRAIN}",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_before_any)
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(_with_summaries(command), name=module.name, short_help=command.info.help)
        else:
            app.command(module.name)(command)
    return _with_summaries(app)


def _with_summaries(app: typer.Typer) -> typer.Typer:
    """The list of commands would else cut each summary off at the end of its line."""
    for command in app.registered_commands:
        command.short_help = (command.callback.__doc__ or "").partition("\n")[0]
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"simrl {version('simrl')}")
        raise typer.Exit


def _before_any(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    with exit_on_error():
        if arguments[:1] in (["run"], ["train"]):
            raise InputError(f"There is no `simrl {arguments[0]}`. {_TO_TRAIN}")
        build_app()(arguments, prog_name="simrl")
