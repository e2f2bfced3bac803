"""A model drafts a new domain. It is kept only if scenarios from it verify."""

from pathlib import Path
from typing import Any

from simrl.core.files import read_text
from simrl.expansion.generation.entities import domain_source
from simrl.expansion.generation.scenarios import Generator
from simrl.worlds.domains import BUNDLED_DOMAINS, parse_domain
from simrl.worlds.drafting import Ask, Form, draft

SAMPLE_SCENARIOS = 3

_INSTRUCTIONS = """\
You describe the data behind a small piece of software, so that a program can invent an API and tasks for it. \
Such a description is called a domain. Here is a whole one:

```yaml
{example}```

Rules:
- Write two tables with plural names: the things that people act on, with 16 rows, and what those belong to, with 8.
- Each table has a `name` column with many more possible values than rows. Leave out `id`.
- A column is a list of three or four choices, or has one of: `range`, `dates`, `pattern`, `fake` (name, company, \
city, country or job), `references`. In a pattern, {{word}} is an invented word, # a digit, ? a letter and \
[a|b] a choice.
- An action is a verb of one word. It sets a column to one of that column's choices.
- Name no real company, product or person.

Reply with the domain alone, in one ```yaml block."""


async def draft_domain(sentence: str, name: str, ask: Ask, attempts: int) -> str:
    instructions = _INSTRUCTIONS.format(example=read_text(BUNDLED_DOMAINS / "shop.yaml"))
    return await draft(Form("domain", instructions, _verifies), sentence, name, ask, attempts)


async def _verifies(document: Any, path: Path) -> None:
    generator = Generator([domain_source(parse_domain(document, path), path)])
    for number in range(SAMPLE_SCENARIOS):
        await generator.generate(number)
