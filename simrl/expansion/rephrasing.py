"""A model rewords a seed's prompt, with its `{variables}` in place. Code then decides which wordings are kept."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from simrl.core.concurrency import together
from simrl.core.text import printable
from simrl.expansion.plans import Unfit, leaves, mentions
from simrl.expansion.seeds import Seed, cells_of
from simrl.expansion.variety import similarity
from simrl.models.chat import ChatModel
from simrl.models.replies import UnusableAnswer, ask, inert
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import draw_task
from simrl.scenario.variables import Choice, placeholders

_SAME_WORDING = 0.8
_VOICES = (
    "as briefly as you can",
    "as a polite question",
    "as a hurried chat message",
    "in formal language",
    "as a line in a work ticket",
    "with its parts in another order",
    "by describing the result that is wanted",
    "as one colleague would say it to another",
)
_REWORD = """\
Reword the request below {voice}. It must ask for exactly the same thing, in the same language. Keep each name, \
number, quoted text and word in braces as it is, and add none. Reply with the new request alone.

Request: {request}"""
_COMPARE = """\
Request A: {original}
Request B: {wording}

{question} Reply with yes or no alone."""
# Asked both ways round, so that a model which agrees with everything approves nothing.
_QUESTIONS = {
    "Do A and B ask for exactly the same actions and the same answer?": "yes",
    "Does either request ask for anything, or set any condition, that the other does not?": "no",
}
_ECHO = re.compile(r"\bre(?:word|phras|writ)|\brequest:", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)(["'`])(.+?)\1(?!\w)""")
_CODE = re.compile(r"[\w{}/.:@-]*(?:\d|\w[/_@]|\w\.\w)[\w{}/.:@-]*")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_NEGATION = re.compile(r"\b(?:not|never|except|without)\b|n't\b", re.IGNORECASE)


async def rephrased(
    model: ChatModel, scenario: Scenario, seeds: Sequence[Seed], tries: int, key: int
) -> tuple[list[Seed], Counter[str]]:
    """The seeds with their new wordings, and how many were dropped for each reason."""
    dropped: Counter[str] = Counter()

    async def reworded(seed: Seed) -> Seed:
        vocabulary = _vocabulary(scenario, seed)
        wordings = list(seed.wordings)
        asked = (_wording(model, seed, vocabulary, number, key) for number in range(tries if wordings else 0))
        for outcome in await together(asked):
            if isinstance(outcome, Unfit):
                dropped[str(outcome)] += 1
            elif any(similarity(_words(outcome), _words(other)) >= _SAME_WORDING for other in wordings):
                dropped["it is a near-duplicate"] += 1
            else:
                wordings.append(outcome)
        return replace(seed, wordings=tuple(wordings))

    return await together(map(reworded, seeds)), dropped


def check_wording(original: str, wording: str, vocabulary: Collection[str]) -> None:
    """Raises `Unfit`. `vocabulary` holds the words that name something in the state."""
    if not wording or len(wording) > 3 * len(original) + 80 or printable(inert(wording)) != wording:
        raise Unfit("it is empty, too long or not plain text")
    if _ECHO.search(wording) and not _ECHO.search(original):
        raise Unfit("it repeats the instruction to reword")
    known = {*vocabulary, *_NAME.findall(original)}
    before, after = _values(original, known), _values(wording, known)
    if before - after or any(found[2] not in wording for found in _QUOTED.finditer(original)):
        raise Unfit("it loses or changes a value")
    if after - before:
        raise Unfit("it adds a value")
    if bool(_NEGATION.search(original)) != bool(_NEGATION.search(wording)):
        raise Unfit("it gains or loses a negation")


async def _wording(model: ChatModel, seed: Seed, vocabulary: Collection[str], number: int, key: int) -> str | Unfit:
    async def reply_to(text: str) -> str:
        messages = [{"role": "user", "content": inert(text)}]
        which = f"{key}/{seed.spec.id}/{number}"
        return await ask(model, messages, str.strip, key=which, meter=Counter(), role="the model", tries=1)

    original = seed.wordings[number % len(seed.wordings)].strip()
    try:
        reply = await reply_to(_REWORD.format(voice=_VOICES[number % len(_VOICES)], request=original))
        wording = re.sub(r'^"([^"]*)"$', r"\1", reply.removeprefix("Request:").strip())
        check_wording(original, wording, vocabulary)
        for question, expected in _QUESTIONS.items():
            verdict = await reply_to(_COMPARE.format(original=original, wording=wording, question=question))
            if not re.match(rf"\W*{expected}\b", verdict, re.IGNORECASE):
                raise Unfit("the model does not confirm its meaning")
    except UnusableAnswer:
        return Unfit("the model ran out of tokens")
    except Unfit as unfit:
        return unfit
    return wording


def _vocabulary(scenario: Scenario, seed: Seed) -> set[str]:
    choices = (v.choices or () for v in (scenario.vars | seed.spec.vars).values() if isinstance(v, Choice))
    passed = [call.arguments for call in seed.plan.calls] if seed.plan else []
    values = [*cells_of(draw_task(scenario, seed.spec, 0)), *leaves([*map(list, choices), passed])]
    return {value for value in values if isinstance(value, str) and 1 < len(value) <= 60 and not placeholders(value)}


def _values(text: str, vocabulary: Collection[str]) -> set[str]:
    """Variables, numbers, paths and the like, and the words of the vocabulary."""
    lowered = text.lower()
    return {
        *(f"{{{name}}}" for name in placeholders(text)),
        *(code.rstrip(".:-") for code in _CODE.findall(text)),
        *(word.lower() for word in vocabulary if word.lower() in lowered and mentions(text, word)),
    }


def _words(text: str) -> frozenset[str]:
    """Pairs of neighbours, so that order counts."""
    words = re.findall(r"\w+", text.casefold())
    return frozenset(f"{first} {second}" for first, second in zip(["", *words], [*words, ""], strict=True))
