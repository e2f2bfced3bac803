from typing import Literal

from simrl.effects.base import Texts
from simrl.effects.refusal import Refusal


class Timeout(Refusal):
    """An error after which there is no telling whether the call ran."""

    kind: Literal["timeout"]
    message: Texts = "The request timed out. It may or may not have been carried out."

    executes_by_default = 0.5
