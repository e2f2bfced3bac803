from typing import TYPE_CHECKING, Literal

from simrl.core.state import State
from simrl.effects.base import Effect
from simrl.effects.protocol import Fault, Host, Narration, Request
from simrl.worlds import guards
from simrl.worlds.results import withhold
from simrl.worlds.web import Web, has_web, in_world

if TYPE_CHECKING:
    from simrl.scenario.perturbation import Perturbation


class Withhold(Effect):
    """The snippets of a search keep their wording and lose their values, which only the pages give."""

    kind: Literal["withhold"]

    order = 40
    stacks = True
    reshapes = True
    keeps_facts = True

    def obstacle(self, perturbation: "Perturbation", host: Host) -> str | None:
        if host.formats_search:
            return super().obstacle(perturbation, host)
        return "cannot find the snippets in this server's replies; say how to read them, under real.search"

    def change(self, text: str, fault: Fault, request: Request) -> str:
        with State(request.context.task.initial_state) as state:
            return withhold(text, Web(state) if has_web(state) else None)

    def describe(self) -> str:
        return (
            "Let each snippet show what its page covers, and none of the page's figures, dates or other values, "
            "nor any name but that of its subject. Those are only to be had by opening the page."
        )

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        return not self.leak(reply)

    def leak(self, reply: Narration) -> str | None:
        call, text = reply.draft.call, reply.text
        values = in_world(reply.task.initial_state, lambda state: guards.withheld_values(state, call, text))
        shown = guards.snippet_figures(call, text) if values is None else guards.leaks(text, values)
        return f"a snippet shows the withheld value {shown[0]}" if shown else None
