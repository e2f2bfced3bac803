from typing import Literal

from simrl.core.draws import digest
from simrl.core.episode import Turn
from simrl.effects.base import Texts
from simrl.effects.protocol import Draft, Fault, Narration, Proceed, Recovery, Request
from simrl.effects.refusal import Refusal
from simrl.worlds.guards import states_current_figures
from simrl.worlds.pages import address
from simrl.worlds.web import in_world, url_of


class _DeadLinks(dict[str, Fault]):
    """The fault that each link first met."""


class DeadLink(Refusal):
    """The URL stays dead for the rest of the episode, so the way on is another source."""

    kind: Literal["dead_link"]
    message: Texts = "404 Not Found."

    order = 95  # Beyond the other refusals, since a link that is dead says so whatever else fires.

    async def apply(self, fault: Fault, request: Request, proceed: Proceed) -> Draft:
        first = request.context.memory(_DeadLinks).setdefault(_link(request), fault)
        return await super().apply(first, request, proceed)

    async def watch(self, request: Request, proceed: Proceed) -> Draft:
        dead = request.context.memory(_DeadLinks)
        if dead and (fault := dead.get(_link(request))):
            return await self.apply(fault, request, proceed)
        return await proceed(request)

    def recovery(self, turn: Turn) -> Recovery:
        return ()  # Which other source will do is for the author to say.

    def describe(self) -> str:
        return f"The page is gone, now and on any later try. Answer with {self._the_error()}"

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        # A page's own words may sound like an error's, so the reply must also not deliver the page's figures.
        url = url_of(reply.draft.call)
        delivered = in_world(reply.task.initial_state, lambda state: states_current_figures(state, url, reply.text))
        return not delivered and super().is_shown(fault, reply)


def _link(request: Request) -> str:
    """What is dead: the call's URL, however it is spelt, or else that very call."""
    call = request.call
    return digest(call.name, address(url)) if (url := url_of(call)) else request.context.call_key(call)
