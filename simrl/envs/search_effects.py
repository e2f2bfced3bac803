"""The effects on search results and pages. They read the reply's text, so they apply to a real engine too."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from simrl.core.calls import Call, Observation
from simrl.core.draws import digest
from simrl.core.state import State
from simrl.envs.protocol import Draft, Fault
from simrl.scenario.effects import OutdatedPage, Withhold
from simrl.worlds.pages import address
from simrl.worlds.results import outdate, withhold
from simrl.worlds.web import Web, has_web


def link_of(call: Call) -> str:
    """What is dead when a call meets a dead link: its URL, however spelt, or else that very call."""
    url = call.arguments.get("url")
    return digest(call.name, address(url) if isinstance(url, str) else call.arguments)


def with_search_effects(draft: Draft, drawn: Sequence[Fault], snapshot: bytes) -> Draft:
    faults = [fault for fault in drawn if isinstance(fault.perturbation.effect, Withhold | OutdatedPage)]
    if faults and draft.reply:
        text, url = draft.reply.text, draft.call.arguments.get("url")
        with State(snapshot) as state:
            web = Web(state) if has_web(state) else None
            for fault in faults:
                if isinstance(fault.perturbation.effect, Withhold):
                    text = withhold(text, web)
                else:
                    text = outdate(text, web.page(url) if web and isinstance(url, str) else None, Random(fault.seed))
        if text == draft.reply.text:
            return draft
        draft = replace(draft, reply=Observation(text))
    return replace(draft, faults=(*draft.faults, *faults)) if faults else draft
