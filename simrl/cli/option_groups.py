"""Options that travel together, as one parameter of a command."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass parameter as options, and hands the command the filled dataclass."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation for name, parameter in own.items() if is_dataclass(parameter.annotation)
    }
    members = {name: signature(group).parameters for name, group in groups.items()}
    flat = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in (members[name].values() if name in groups else [parameter])
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        filled = {name: group(**{key: values.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**values, **filled)

    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
