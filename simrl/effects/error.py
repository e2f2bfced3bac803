from typing import Literal

from simrl.effects.base import Texts
from simrl.effects.refusal import Refusal


class Error(Refusal):
    """Answers with an error in place of the reply."""

    kind: Literal["error"]
    message: Texts = "503 Service Unavailable. Try again."
