import re
from random import Random
from typing import Literal

from simrl.core.content import same_content
from simrl.core.state import State
from simrl.effects.base import Effect
from simrl.effects.protocol import Fault, Narration, Request
from simrl.worlds.guards import states_current_figures
from simrl.worlds.results import outdate
from simrl.worlds.web import Web, has_web, in_world, url_of

_MARKED_OLD = re.compile(
    r"\bold(er)?\b|out.?(of.)?date|archiv|cache|stale|snapshot|(earlier|previous) (copy|version)", re.IGNORECASE
)
_TOP_CHARS = 400


class OutdatedPage(Effect):
    """An old copy of a page, which says that it is one."""

    kind: Literal["outdated_page"]

    order = 40
    stacks = True
    reshapes = True

    def change(self, text: str, fault: Fault, request: Request) -> str:
        url = url_of(request.call)
        with State(request.context.task.initial_state) as state:
            return outdate(text, Web(state).page(url) if url and has_web(state) else None, Random(fault.seed))

    def describe(self) -> str:
        return "Answer with an old copy of the page, whose figures are a little off. Say at its top that it is old."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        """Marked as old and, where the world says what its figures are today, with other ones."""
        truth, url = reply.draft.truth, url_of(reply.draft.call)
        if not _MARKED_OLD.search(reply.text[:_TOP_CHARS]) or (truth and same_content(reply.text, truth.text)):
            return False
        return not in_world(reply.task.initial_state, lambda state: states_current_figures(state, url, reply.text))
