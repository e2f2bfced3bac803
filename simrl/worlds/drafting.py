"""A model drafts a theme from one sentence. The draft is then read and built like any other theme."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from simrl.core.calls import to_json
from simrl.core.documents import read_yaml
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import BUNDLED, read_text
from simrl.worlds.loading import parse_theme
from simrl.worlds.theme import Theme
from simrl.worlds.world import build_world

Ask = Callable[[list[dict[str, str]]], Awaitable[str]]

SAMPLE_WORLDS = 3

_INSTRUCTIONS = """\
You write themes for fictional worlds, in which agents practise web search. A theme is a YAML file. A program draws \
a database from its `tables`, writes web pages from its `pages`, and asks the `questions`. Here is a whole theme:

```yaml
{example}```

Rules:
- Invent everything. Use no real company, product, place or person, so that no answer can be known beforehand.
- Let the tables have 300 to 500 rows in all. Each needs a `name` column with far more possible values than rows. \
Leave out `id`.
- A column is a list of choices, or has one of: `range` (with `step`), `dates`, `pattern`, `fake` (name, company, \
city, country or job), `references`, `sql`. In a pattern, {{word}} is an invented word, # a digit, ? a letter and \
[a|b] a choice.
- Whatever follows from other columns, such as a rank, a share, a total or a later date, is an SQLite expression \
under `sql`. Check it under `constraints`.
- A page's `url` and `title` may hold {{name}} and no other column. Its `text` may hold any column of its own table. \
Hosts end in .example.
- Every column that a question asks for or filters on must be on a page that every row has. Spread the columns of \
one question over several pages.
- Give each table that others refer to a page with a `list` of the rows that refer to it.
- A question with no `about` needs a list page with no `about` and the same `where`.
- A question's first column is `name`, and its text holds none of its answer.

Reply with the theme alone, in one ```yaml block."""


@dataclass(frozen=True)
class Form:
    """A kind of YAML file that a model can draft."""

    noun: str
    instructions: str
    check: Callable[[Any, Path], Awaitable[None]]
    """Raises `InputError` for a document that will not do."""


class InvalidDrafts(RunFailure):
    """The model answered, but never with a file that passed."""


async def draft_theme(sentence: str, name: str, ask: Ask, attempts: int) -> str:
    """The text of a theme that builds."""
    example = read_text(BUNDLED / "fictional_worlds" / "smartphones_2029.yaml")
    return await draft(Form("theme", _INSTRUCTIONS.format(example=example), _builds), sentence, name, ask, attempts)


async def draft(form: Form, sentence: str, name: str, ask: Ask, attempts: int) -> str:
    """The text of a file that passes the form's check. After each draft that does not, the model is told why."""
    opening = [
        {"role": "system", "content": form.instructions},
        {"role": "user", "content": f"Write a {form.noun} about this subject: {to_json(sentence)}"},
    ]
    messages, faults = opening, ""
    for _ in range(attempts):
        text = _yaml_in(await ask(messages))
        if not (faults := await _faults(form, text, name)):
            return text
        complaint = f"That {form.noun} has these faults:\n{faults}\n\nReply with the whole {form.noun}, corrected."
        drafted = {"role": "assistant", "content": f"```yaml\n{text}```"}
        messages = [*opening, drafted, {"role": "user", "content": complaint}]
    cause = f"none of the model's {attempts} drafts was a valid {form.noun}. The last one's faults:\n{faults}"
    raise InvalidDrafts(cause)


def _yaml_in(reply: str) -> str:
    reply = reply.rpartition("</think>")[2]
    blocks = re.findall(r"^```\w*[ \t]*\r?\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
    return str(max(blocks, key=len) if blocks else reply).strip("\r\n") + "\n"


async def _builds(document: Any, path: Path) -> None:
    # Not load_theme: what a model writes may name no file, and to parse_theme `database` is an unknown key.
    theme = parse_theme(document, path, Theme)
    for number in range(SAMPLE_WORLDS):
        build_world(theme, number)


async def _faults(form: Form, text: str, name: str) -> str:
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(text, encoding="utf-8", errors="surrogatepass")
        try:
            await form.check(read_yaml(path), path)
        except InputError as error:
            return "\n".join(str(problem).replace(str(path), name) for problem in error.problems[:20])
    return ""
