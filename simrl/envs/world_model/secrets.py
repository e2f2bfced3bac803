"""Whether a reply quotes what the policy must not read: hidden notes, or the instructions that control faults."""

import re
from collections.abc import Iterator

from simrl.core.state import State
from simrl.envs.world_model.attempt import Attempt, scalars
from simrl.scenario.effects import Refusal
from simrl.scenario.variables import fill_text

_RUN = 8
"""So many words from the start of a sentence quote it. Its later words are often the fact that a reply should give."""
_SHORTEST = 16
"""Characters. A shorter sentence may turn up by chance."""
_LITERAL = re.compile(r"""`+[^`]+`+|"[^"]*"|“[^”]*”|(?<!\w)'[^'\n]*'(?!\w)""")
_SECTION = re.compile(r"\*\*(?:Perturbations|True Observation|Facts):\*\*")


def quoted_secret(attempt: Attempt) -> str | None:
    """What the reply quotes, if anything."""
    task = attempt.task
    sources = {"the hidden notes": task.notes} | {
        f"the instruction of {p.name!r}": fill_text(p.wording, task.vars) for p in task.perturbations
    }
    said = _words(" ".join([attempt.text, *scalars(attempt.body)]))
    for source, text in sources.items():
        for opening in _openings(text):
            if opening in said and not any(opening in _words(known) for known in _public(attempt, text)):
                return source
    heading = _SECTION.search(attempt.text)
    if heading and not any(heading[0] in known for known in _public(attempt, "")):
        return "the directions in its turn"
    return None


def _openings(text: str) -> Iterator[str]:
    for sentence in re.split(r"(?<=[.!?])\s+|[\n。]", text):
        if len(opening := " ".join(_words(sentence).split()[:_RUN])) >= _SHORTEST or (
            len(opening) >= 8 and not opening.isascii()
        ):
            yield f" {opening} "


def _public(attempt: Attempt, secret: str) -> Iterator[str]:
    """Text that a reply may hold, even if a secret holds it too."""
    task = attempt.task
    yield from _LITERAL.findall(secret)
    for draft in (attempt.draft, *(draft for draft, _ in attempt.earlier)):
        yield from scalars([draft.call.arguments, dict(draft.facts), draft.reply and draft.reply.text])
    yield from (fill_text(p.effect.message, task.vars) for p in task.perturbations if isinstance(p.effect, Refusal))
    yield from (demonstration.observation for demonstration in attempt.scenario.demonstrations)
    with State(task.image) as state:
        stored = list(scalars([state.tables(), dict(state.files)]))
    yield from stored


def _words(text: str) -> str:
    words = re.findall(r"\w+", text.casefold())
    return f" {' '.join(words)} "
