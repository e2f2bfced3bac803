from typing import Literal

from simrl.effects.refusal import Refusal


class Error(Refusal):
    """Answers with an error in place of the reply."""

    kind: Literal["error"]
    message: str = "503 Service Unavailable. Try again."
