"""The parts of a world, as a person reads them and as JSON."""

from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from simrl.core.errors import InputError, suggest
from simrl.core.state import State
from simrl.worlds.facts import shown
from simrl.worlds.questions import markdown_table
from simrl.worlds.results import withhold
from simrl.worlds.tools import SearchTools
from simrl.worlds.web import Web
from simrl.worlds.world import World


class View(NamedTuple):
    text: str
    data: Any


def overview(world: World, state: State) -> View:
    tables = state.tables()
    sites = dict(Counter(urlsplit(page.url).netloc for page in Web(state).pages()))
    questions = [question.text for question in world.questions]
    sections = {
        "Tables": [f"{name} ({len(rows)} rows): {', '.join(rows[0])}" for name, rows in tables.items()],
        "Sites": [f"{site} ({pages} pages)" for site, pages in sites.items()],
        "Questions": [f"{number}. {text}" for number, text in enumerate(questions, 1)],
    }
    text = f"{world.theme}, world {world.number}. {world.description}\n"
    text += "".join(f"\n{title}\n" + "".join(f"  {line}\n" for line in lines) for title, lines in sections.items())
    sizes = {name: len(rows) for name, rows in tables.items()}
    data = {"theme": world.theme, "number": world.number, "tables": sizes, "sites": sites, "questions": questions}
    return View(f"{text}\nLook closer with --table, --search, --page or --question.", data)


def table_view(state: State, name: str) -> View:
    if name not in (tables := state.tables()):
        raise InputError(f"there is no table {name!r}{suggest(name, tables)}")
    cells = (["" if cell is None else shown(cell) for cell in row.values()] for row in tables[name])
    return View(markdown_table(tables[name][0], cells), tables[name])


def search_view(state: State, query: str, *, withheld: bool) -> View:
    results = SearchTools(state).web_search(query)
    results = withhold(results, Web(state)) if withheld else results
    return View(results, {"results": results})


def page_view(state: State, url: str) -> View:
    if (page := Web(state).page(url)) is None:
        raise InputError(f"there is no page at {url!r}; find one with --search")
    data = {"url": page.url, "title": page.title, "date": page.date, "text": page.text, "distractor": page.distractor}
    return View(page.markdown + ("\n\n(A distractor: its values are wrong.)" if page.distractor else ""), data)


def question_view(world: World, number: int) -> View:
    if not 1 <= number <= len(world.questions):
        raise InputError(f"--question: this world has the questions 1 to {len(world.questions)}")
    question = world.questions[number - 1]
    steps = "\n".join(f"  search {step.query!r}, read {step.url}" for step in question.proof)
    proof = [{"query": step.query, "url": step.url} for step in question.proof]
    data = {"question": question.text, "sql": question.sql, "answer": question.gold, "proof": proof}
    return View(f"{question.text}\n\n{question.sql}\n\n{question.answer}\n\nProof\n{steps}", data)
