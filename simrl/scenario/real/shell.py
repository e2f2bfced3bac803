"""The settings of a sandboxed shell."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from simrl.core.validation import Name
from simrl.sandbox.settings import SandboxSettings
from simrl.scenario.real.base import Real


class Shell(SandboxSettings):
    tools: dict[Name, Name] = Field(default_factory=dict)
    """By a tool's name, the bash script that answers it. Each argument is an environment variable."""


def _defaults_if_true(value: Any) -> Any:
    return {} if value is True else value


class RealShell(Real):
    """A shell in a sandbox. `shell: true` takes every default."""

    named_by = ("shell",)

    shell: Annotated[Shell, BeforeValidator(_defaults_if_true, json_schema_input_type=Shell | bool)]

    @model_validator(mode="after")
    def _holds_only_files(self) -> Self:
        if self.snapshot:
            raise ValueError("a shell takes no snapshot: its files are read back")
        return self

    def uses(self, placeholder: str) -> bool:
        return placeholder == "workdir"
