"""The `real` part of a scenario: the system that the simulators stand in for."""

from pydantic import Field, PositiveFloat

from simrl.core.validation import Model


class Real(Model):
    command: tuple[str, ...] = ()
    url: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    timeout_s: PositiveFloat = 30
