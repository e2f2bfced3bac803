"""A model drafts a theme from one sentence. The draft is then read and built like any other theme."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from simrl.core.calls import to_json
from simrl.core.documents import read_yaml
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import BUNDLED, read_text
from simrl.worlds.loading import parse_theme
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


async def draft_theme(sentence: str, name: str, ask: Ask, attempts: int) -> str:
    """The text of a theme that builds. After each draft that does not, the model is told why."""
    example = read_text(BUNDLED / "fictional_worlds" / "smartphones_2029.yaml")
    opening = [
        {"role": "system", "content": _INSTRUCTIONS.format(example=example)},
        {"role": "user", "content": f"Write a theme about this subject: {to_json(sentence)}"},
    ]
    messages, faults = opening, ""
    for _ in range(attempts):
        text = _yaml_in(await ask(messages))
        if not (faults := _faults(text, name)):
            return text
        complaint = f"That theme has these faults:\n{faults}\n\nReply with the whole theme, corrected."
        draft = {"role": "assistant", "content": f"```yaml\n{text}```"}
        messages = [*opening, draft, {"role": "user", "content": complaint}]
    raise RunFailure(f"none of the model's {attempts} drafts was a valid theme. The last one's faults:\n{faults}")


def _yaml_in(reply: str) -> str:
    reply = reply.rpartition("</think>")[2]
    blocks = re.findall(r"^```\w*[ \t]*\r?\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
    return str(max(blocks, key=len) if blocks else reply).strip("\r\n") + "\n"


def _faults(text: str, name: str) -> str:
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(text, encoding="utf-8", errors="surrogatepass")
        try:
            # Not load_theme: what a model writes may name no file, and to parse_theme `database` is an unknown key.
            theme = parse_theme(read_yaml(path), path)
            for number in range(SAMPLE_WORLDS):
                build_world(theme, number)
        except InputError as error:
            return "\n".join(str(problem).replace(str(path), name) for problem in error.problems[:20])
    return ""
