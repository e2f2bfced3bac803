"""Keeping a released argument's name working after the code has moved to another."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type[Any])


def accepts_old_name(old: str, new: str) -> Callable[[Class], Class]:
    """For a class's constructor. The old name wins, since `dataclasses.replace` passes the new one too."""

    def decorate(cls: Class) -> Class:
        construct = cls.__init__

        @wraps(construct)
        def renaming(*arguments: Any, **named: Any) -> None:
            if old in named:
                named[new] = named.pop(old)
            construct(*arguments, **named)

        cls.__init__ = renaming
        return cls

    return decorate
