import re
from dataclasses import replace
from typing import Any, Literal

from simrl.core.calls import json_or_text, to_json
from simrl.core.content import same_content
from simrl.core.episode import Turn
from simrl.core.http_reply import body_of, with_body
from simrl.effects.base import Effect, Share, share_of
from simrl.effects.protocol import Fault, Move, Narration, Recovery, Request

INCOMPLETE_MARK = "[incomplete: the rest of the reply is missing]"

_MARKED = re.compile(r"incomplete|truncat|partial|omitted|missing|cut off|\bmore\b|has_?more|\.\.\.|…", re.IGNORECASE)


class Incomplete(Effect):
    """Leaves out the end of the reply's longest list or, where it has no list, of its text, and says so."""

    kind: Literal["incomplete"]
    fraction: Share = 0.5

    order = 60
    reshapes = True

    def prepare(self, fault: Fault, request: Request) -> Fault:
        return replace(fault, facts={"share_left_out": self.fraction})

    def change(self, text: str, fault: Fault, request: Request) -> str | None:
        reply, fresh = json_or_text(text), _fresh_share(request)
        whole = body_of(reply)
        body: Any = {"items": whole} if isinstance(whole, list) else whole
        # A batch's `failed` stays whole: the policy could not tell a dropped failure from a success.
        lists = [k for k, v in body.items() if isinstance(v, list) and k != "failed"] if isinstance(body, dict) else []
        if lists:
            key = max(lists, key=lambda name: len(body[name]))
            # Asked for everything twice, a tool may answer so, and the first half would hold it all.
            items = list({to_json(item): item for item in body[key]}.values()) if fresh < 1 else body[key]
            kept = items[: self._kept(len(items))]
            return to_json(with_body(reply, body | {key: kept, "incomplete": True})) if body[key] else None
        if not text or (isinstance(body, dict) and "failed" in body):
            return None
        return f"{text[: self._kept(int(len(text) * fresh))]}\n{INCOMPLETE_MARK}"

    def _kept(self, length: int) -> int:
        return length - share_of(length, self.fraction)

    def recovery(self, turn: Turn) -> Recovery:
        return (Move.RETRY,)

    def describe(self) -> str:
        return "Leave out the end of the reply, and mark the reply as incomplete."

    def is_shown(self, fault: Fault, reply: Narration) -> bool:
        truth, body = reply.draft.truth, body_of(reply.body)
        if truth and same_content(reply.text, truth.text):
            return False
        text = to_json({key: value for key, value in body.items() if value}) if isinstance(body, dict) else reply.text
        return _MARKED.search(text) is not None


def _fresh_share(request: Request) -> float:
    """The share of a list argument that is no repeat. Of several lists, the smallest."""
    call = request.call
    lists = ((name, value) for name, value in call.arguments.items() if isinstance(value, list) and value)
    return min((len(set(request.context.item_keys(call, *named))) / len(named[1]) for named in lists), default=1)
