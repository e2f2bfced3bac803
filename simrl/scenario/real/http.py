"""The settings of a REST API."""

from pydantic import (
    Field,
)

from simrl.core.validation import Model, Name
from simrl.scenario.real.base import Real, Setting


class Route(Model):
    """The request that a tool stands for."""

    method: Name
    path: Name


class RealHttp(Real):
    """A REST API."""

    named_by = ("http",)

    http: Setting
    headers: dict[str, Setting] = Field(default_factory=dict)
