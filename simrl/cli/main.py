"""Gathers the subcommands. Each imports what is slow to load only when it runs."""

import pkgutil
from importlib import import_module

import typer

from simrl.cli import commands
from simrl.core.console import exit_on_error


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Write, check and try scenarios. To train, run `python -m simrl.run +scenario=NAME`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        else:
            app.command(module.name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    with exit_on_error():
        build_app()(arguments, prog_name="simrl")
