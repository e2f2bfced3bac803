"""An episode as the JSON that the run store keeps, in today's format and in format 1."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from simrl.core.episode import Episode, Turn

_EPISODE = TypeAdapter(Episode)


def to_record(episode: Episode) -> str:
    """Its calls and messages are one list, `events`, in which `type` tells them apart."""
    fields = {name: value for name, value in vars(episode).items() if name not in ("turns", "messages")}
    events = [{"type": "call" if isinstance(event, Turn) else "message"} | vars(event) for event in episode.events]
    return json.dumps(fields | {"events": events}, default=vars)


def from_record(record: str) -> Episode:
    fields = json.loads(record)
    turns, messages = ([event for event in fields["events"] if event["type"] == kind] for kind in ("call", "message"))
    return _EPISODE.validate_python(fields | {"turns": turns, "messages": messages})


def from_format_1(row: Any, facts: Mapping[str, Any], scenario: str = "") -> Episode:
    """Such a run had one scenario and synchronous steps, so what its records lack follows from their rows."""
    added: dict[str, Any] = {
        "scenario": scenario or facts.get("summary", {}).get("scenario", ""),
        "policy_version": row.step,
    }
    if row.phase == "train":
        group = row.position // facts["identity"]["train.group_size"]
        added |= {"group": f"{row.step}.{group}", "policy_version": row.step - 1}
    return _EPISODE.validate_python(json.loads(row.record) | added)
