import asyncio
import json
import os
import shlex
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from simrl.cli.asking import with_model
from simrl.cli.openapi import Api, as_listed
from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import WorldModelOptions
from simrl.core.console import err, say
from simrl.core.documents import LocatedList, located
from simrl.core.errors import EnvironmentFailure, InputError, Place, Problem, RunFailure
from simrl.core.files import YAML_SUFFIXES, refuse_existing, write_text
from simrl.core.text import counted, printable_line
from simrl.core.traces import Trace, read_traces
from simrl.core.validation import validate
from simrl.envs.backends.mcp_system import list_tools
from simrl.scenario.importers.starter import Starter, tools_in_traces
from simrl.scenario.importers.tools import read_tools, tools_in, usable_tools
from simrl.scenario.real import RealMcp
from simrl.scenario.schema import ToolSpec
from simrl.scenario.state_summary import draft_notes


@with_option_groups
def command(
    target: Annotated[
        Path | None, typer.Argument(metavar="NEW.yaml", help="The scenario to write. It must not exist.")
    ] = None,
    server: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="What starts an MCP server on stdio, after `--`.")
    ] = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tools as MCP, a model provider, BFCL or verl lists them.")
    ] = None,
    traces: Annotated[Path | None, typer.Option(metavar="FILE", help="JSON Lines of chats with tool calls.")] = None,
    openapi: Annotated[
        str | None, typer.Option(metavar="FILE_OR_URL", help="A REST API, in OpenAPI 2, 3.0 or 3.1.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="The operations to take: a name, tag:NAME or a path, with * for any text."
        ),
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="The operations to leave out.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Print the operations, and write nothing.")] = False,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="An MCP server on streamable HTTP, or the REST API's base URL."),
    ] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds the URL's token.")
    ] = None,
    server_env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="For the command. With no value, yours is passed on, unwritten."),
    ] = None,
    *,
    models: WorldModelOptions,
) -> None:
    """Write a first scenario from a tool file, an OpenAPI document, a live server or traces. No tool is called.

    Given traces and a world model, it also drafts the notes on the hidden state.
    """
    if not openapi and (only or exclude or list_only):
        raise InputError("--only, --exclude and --list pick among the operations of --openapi; add that")
    if openapi and (tools or server or server_env):
        raise InputError("--openapi names the tools itself, so it takes no --tools, --server-env or -- COMMAND")
    if openapi and list_only:
        Api.read(openapi, only or (), exclude or ()).print_operations()
        return
    if target is None:
        raise InputError("name the scenario to write, as in `simrl init NEW.yaml --tools FILE`")
    target = target if target.suffix in YAML_SUFFIXES else Path(f"{target}.yaml")
    saved_tools = tools or target.with_suffix(".tools.json")
    real = {} if openapi else _real(server or [], url, server_env or [], token_env)
    model = models.settings()
    if not (tools or traces or real or openapi):
        raise InputError(
            "say where the tools are: --tools FILE, --traces FILE, --openapi FILE, --url URL, or -- COMMAND"
        )
    if model and not traces:
        raise InputError("--world-model drafts the hidden state from traces; add --traces FILE")
    for path in [target] if tools else [target, saved_tools]:
        refuse_existing(path, "move it, or choose another name")

    recorded = read_traces(traces) if traces else []
    remarks: list[Problem] = []
    if recorded and not any(trace.exchanges for trace in recorded):
        remarks.append(Problem("no trace has a call with a reply, so they give no demonstrations", recorded[0].place))
    if openapi:
        api = Api.read(openapi, only or (), exclude or ())
        real, specs = api.real(url, token_env), _usable(api.tools(), api.remarks)
        listed, remarks = list(map(as_listed, specs)), remarks + api.remarks
    else:
        listed, entries = ([], read_tools(tools, remarks)) if tools else _discovered(real, recorded, remarks)
        specs = _usable(entries, remarks)
    notes = with_model(model, "draft the hidden state", partial(draft_notes, recorded)) if model else ""
    if "command" in real:
        real["command"] = [_as_seen_from(target, word) if _is_path(word) else word for word in real["command"]]
    starter = Starter(target.stem, _as_seen_from(target, saved_tools), specs, real, recorded, notes)
    if listed:
        write_text(saved_tools, json.dumps({"tools": listed}, ensure_ascii=False, indent=2) + "\n")
    write_text(target, starter.text())
    for remark in (*map(str, remarks), *starter.remarks()):
        err.print(printable_line(remark), soft_wrap=True)
    say(f"Wrote {target}, with the {counted(len(specs), 'tool')} of {saved_tools}.")
    say(f"Edit its state and tasks, then run: simrl check {shlex.quote(str(target))}")


def _real(server: list[str], url: str | None, variables: list[str], token_env: str | None) -> dict[str, Any]:
    """The scenario's `real`, as it will be written."""
    if len(server) == 1 and " " in server[0] and not shutil.which(server[0]):
        raise InputError(f"there is no program {server[0]!r} to run; give the command with no quotes around it")
    env = {}
    for name, has_value, value in (variable.partition("=") for variable in variables):
        env[name] = value if has_value else {"from_env": name}
    headers = token_env and {"Authorization": {"from_env": token_env, "prefix": "Bearer "}}
    real = {
        key: value for key, value in {"command": server, "url": url, "env": env, "headers": headers}.items() if value
    }
    if real:
        validate(RealMcp, real)
    return real


def _discovered(real: dict[str, Any], traces: Sequence[Trace], remarks: list[Problem]) -> tuple[list[Any], LocatedList]:
    """The tools of the server or else of the traces: as they will be saved, and as they will be read."""
    if real:
        try:
            listed, place = asyncio.run(list_tools(validate(RealMcp, real))), Place("tools/list")
        except EnvironmentFailure as failure:
            raise RunFailure(str(failure)) from None
    else:
        (listed, guessed), place = tools_in_traces(traces), traces[0].place
        if guessed:
            err.print(f"The traces do not describe {', '.join(guessed)}; check the schemas guessed from the calls.")
    return listed, tools_in(located(listed, place), place, remarks)


def _usable(entries: LocatedList, remarks: list[Problem]) -> list[ToolSpec]:
    usable = usable_tools(entries, {str(entry.get("name")): entry for entry in entries}, remarks)
    return [validate(ToolSpec, entry, place) for entry, place in usable.located()]


def _is_path(word: str) -> bool:
    """A bare word such as `server` is left alone, even where a folder has that name."""
    return ("/" in word or "." in word) and not Path(word).is_absolute() and os.path.lexists(word)


def _as_seen_from(scenario: Path, path: Path | str) -> str:
    if Path(path).is_absolute() and not Path(path).is_relative_to(scenario.parent):
        return str(path)
    # A link is followed to its folder only: a virtual environment's python must keep its own name.
    relative = os.path.relpath(Path(path).parent.resolve() / Path(path).name, scenario.parent.resolve())
    return f"./{relative}" if str(path).startswith("./") and "/" not in relative else relative
