"""The wire format: how each domain's actions are put to a world model, and how its replies are read."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simrl.core.calls import Call
from simrl.models.replies import inert, inert_json, restored, without_thoughts
from simrl.scenario.schema import Domain

OBSERVATION = "**Environment Observation:**"
SCREEN_DOMAINS: tuple[Domain, ...] = ("web", "os", "android")
"""Those whose observation is a whole screen, which the next turn repeats as its current state."""

_OPEN, _CLOSE = "<predicted_observation>", "</predicted_observation>"

ASK_FOR_TAGS = (
    "First work out, step by step, what the state is now and what this action does to it. "
    f"Then give the observation, and nothing else, between {_OPEN} and {_CLOSE}."
)
"""Ends the last user turn, and no earlier one, as a like request does in AgentWorldBench."""


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{inert(text)}\n{fence}"


def action(domain: Domain, call: Call) -> str:
    """A call in the domain's own notation. One that does not fit it is written as a plain tool call."""
    native = _NOTATIONS.get(domain)
    text = native(call.name, call.arguments) if native and isinstance(call.arguments, dict) else None
    return text or _json_block({"name": call.name, "arguments": call.arguments})


def turn_message(number: int, action: str, screen: str | None, sections: Mapping[str, str]) -> str:
    """A user message. `sections` follow the action, by title; empty ones are left out."""
    state = f"**Current State:**\n{inert(screen)}\n\n" if screen else ""
    extras = "".join(f"\n\n**{title}:**\n{text}" for title, text in sections.items() if text)
    return f"### Turn {number}\n{state}**Action:**\n{action}{extras}"


def observation_message(text: str) -> str:
    return f"{OBSERVATION}\n{inert(text)}"


def read_observation(reply: str) -> str | None:
    """The observation in a reply, which may be empty. None if the reply holds only thought, or breaks off."""
    if "</think>" not in reply and _OPEN in reply:
        reply = reply[reply.rindex(_OPEN) :]  # The block ends a thought that was never closed.
    text = without_thoughts(reply)
    if text is None:
        return None
    if _OPEN in text:
        text, closed, _ = text.rpartition(_OPEN)[2].rpartition(_CLOSE)
        if not closed:
            return None
    # What stands before the marker is a model's preamble. Indentation after it is the observation's own.
    text = re.split(rf"^[ \t]*{re.escape(OBSERVATION)} *", text, maxsplit=1, flags=re.MULTILINE)[-1]
    return restored(re.sub(r"\A\s*\n", "", text).rstrip())


def _json_block(value: Any) -> str:
    return fenced(inert_json(value, indent=2), "json")


def _keystrokes(name: str, arguments: dict[str, Any]) -> str | None:
    if "keystrokes" not in arguments or arguments.keys() - {"keystrokes", "duration"}:
        return None
    return _json_block([{"keystrokes": arguments["keystrokes"], "duration": arguments.get("duration", 1.0)}])


def _function_call(name: str, arguments: dict[str, Any]) -> str | None:
    if not all(word.isidentifier() for word in (name, *arguments)):
        return None
    return fenced(f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})", "python")


def _script(name: str, arguments: dict[str, Any]) -> str | None:
    if arguments.keys() == {"code"} and isinstance(arguments["code"], str):
        return fenced(arguments["code"].rstrip(), "python")
    return _function_call(name, arguments)


def _ui_action(name: str, arguments: dict[str, Any]) -> str | None:
    return None if "action_type" in arguments else _json_block({"action_type": name} | arguments)


_NOTATIONS: dict[Domain, Callable[[str, dict[str, Any]], str | None]] = {
    "terminal": _keystrokes,
    "web": _function_call,
    "os": _script,
    "android": _ui_action,
}
