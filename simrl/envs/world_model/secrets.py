"""Whether a reply quotes what the policy must not read: hidden notes, or the instructions that control faults."""

import re
from collections.abc import Iterator

from simrl.core.content import scalars
from simrl.core.state import State
from simrl.core.status import reads_as_error
from simrl.envs.world_model.attempt import Attempt
from simrl.scenario.variables import fill_text

_OPENING_WORDS = 8
_SHORTEST_BYTES = 12
"""A shorter sentence may turn up by chance. In bytes, since a Chinese character says as much as several letters."""
_LITERAL = re.compile(r"""`+[^`]+`+|"[^"]*"|“[^”]*”|(?<!\w)'[^'\n]*'(?!\w)""")
_SECTION = re.compile(r"\*\*(?:Perturbations|True Observation|Facts):\*\*")


def quoted_secret(attempt: Attempt) -> str | None:
    """What the reply quotes, if anything."""
    task = attempt.task
    secrets = [("the hidden notes", task.notes, [*_openings(task.notes), *_bulk(task.notes)])]
    for perturbation in task.perturbations:
        instruction = fill_text(perturbation.wording, task.vars)
        secrets.append((f"the instruction of {perturbation.name!r}", instruction, list(_commands(instruction))))
    said = _words(" ".join([attempt.text, *scalars(attempt.body)]))
    for source, text, quotations in secrets:
        for quotation in quotations:
            if quotation in said and not any(quotation in _words(known) for known in _public(attempt, text)):
                return source
    heading = _SECTION.search(attempt.text)
    if heading and not any(heading[0] in known for known in _public(attempt, "")):
        return "the directions in its turn"
    return None


def _openings(text: str) -> Iterator[str]:
    """The start of each sentence. Its later words are often the very fact that a reply should give."""
    for words in _sentences(text):
        opening = " ".join(words[:_OPENING_WORDS])
        is_stock_error = len(words) <= 5 and reads_as_error(opening)  # "Try again later."
        if len(opening.encode()) >= _SHORTEST_BYTES and not is_stock_error:
            yield opening


def _commands(instruction: str) -> Iterator[str]:
    """A short sentence after the first is mostly what to say: "Refuse with HTTP 401. The token has expired." """
    openings = list(_openings(instruction))
    return (text for text in openings if _words(instruction).startswith(text) or len(text.split()) > 5)


def _bulk(notes: str) -> Iterator[str]:
    """Each long sentence but for its first few words, which may be only a label."""
    return (" ".join(words[len(words) // 4 :]) for words in _sentences(notes) if len(words) > 5)


def _sentences(text: str) -> Iterator[list[str]]:
    return (_words(sentence).split() for sentence in re.split(r"(?<=[.!?])\s+|[\n。]", text))


def _public(attempt: Attempt, secret: str) -> Iterator[str]:
    """Text that a reply may hold, even if a secret holds it too."""
    task = attempt.task
    yield from _LITERAL.findall(secret)
    for draft in (attempt.draft, *(draft for draft, _ in attempt.earlier)):
        yield from scalars([draft.call.arguments, dict(draft.facts), draft.reply and draft.reply.text])
    yield from (fill_text(text, task.vars) for p in task.perturbations if p.effect for text in p.effect.texts)
    yield from (demonstration.observation for demonstration in attempt.scenario.demonstrations)
    with State(task.initial_state) as state:
        stored = list(scalars([state.tables(), dict(state.files)]))
    yield from stored


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
