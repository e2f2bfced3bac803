"""Whether fictional worlds keep their promises: `python benchmarks/world_audit.py [WORLDS]`, 200 by default.

The worlds are shared among the four full-size themes, and every question of each is tried through the tools.
"""

import asyncio
import re
import sqlite3
import sys
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.world_reader import Reader
from simrl import Call, Environment, EnvironmentSpec, State, Task, load_scenario, make_task
from simrl.core.draws import stream
from simrl.scenario.checks import TableCheck
from simrl.scenario.gold import Evaluation, GoldTable
from simrl.worlds.guards import leaks
from simrl.worlds.pages import Page
from simrl.worlds.questions import Question, markdown_table, says
from simrl.worlds.theme import Theme
from simrl.worlds.web import Web
from simrl.worlds.world import World, build_world

OFF_TOPIC = ("weather tomorrow in Lisbon", "how to bake rye bread", "price date list of all", "https example")
RESULT = re.compile(r"^\[\d+\] (\S+)\nTitle: .*\nSnippet: (.*)", re.MULTILINE)


class Audit:
    def __init__(self, environment: Environment) -> None:
        self.counts: Counter[str] = Counter({"broken keys": 0, "broken constraints": 0})
        self.scores: defaultdict[str, list[float]] = defaultdict(list)
        self.sizes: list[int] = []
        self._environment = environment

    async def world(self, theme: Theme, world: World, model: Task) -> None:
        self._database(theme, world)
        with State(world.snapshot) as state:
            pages = {page.url: page for page in Web(state).pages()}
        for question in world.questions:
            gold = GoldTable(rows=question.gold, **dict(Evaluation().completed(question.gold)))
            task = replace(model, prompt=question.text, initial_state=world.snapshot, checks=(TableCheck(table=gold),))
            self.counts["questions"] += 1
            await self._reader(theme, task)
            await self._snippet_reader(question, task, pages, "withheld")
            await self._snippet_reader(question, task.under(()), pages, "revealing")
            await self._unrelated_queries(question, task.under(()), pages)

    def _database(self, theme: Theme, world: World) -> None:
        """With SQLite alone, and none of the code that built the world."""
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(world.snapshot)
            self.counts["broken keys"] += len(database.execute("PRAGMA foreign_key_check").fetchall())
            self.counts["broken keys"] += database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]
            self.sizes.append(sum(database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in theme.tables))
            for name, table in theme.tables.items():
                derived = (f"{column} IS ({spec.sql})" for column, spec in table.columns.items() if spec.sql)
                for rule in (*table.constraints, *derived):
                    rows = database.execute(f"SELECT ({rule}) FROM {name}")
                    self.counts["broken constraints"] += sum(holds != 1 for (holds,) in rows)

    async def _reader(self, theme: Theme, task: Task) -> None:
        await self._environment.reset(task)
        grade = await self._environment.grade(await Reader(theme, self._environment.step).answer(task.prompt))
        for name in ("f1_by_row", "f1_by_item", "keys_only_f1_by_item"):
            self.scores[name if "keys" in name else f"scripted agent, {name}"].append(grade.scores[name])

    async def _snippet_reader(self, question: Question, task: Task, pages: dict[str, Page], kind: str) -> None:
        """The most that snippets could give: it is told the keys and the queries, and knows a right value on sight."""
        keys = [next(iter(row.values())) for row in question.gold]
        await self._environment.reset(task)
        queries = dict.fromkeys([question.text, *keys, *(step.query for step in question.proof)])
        seen = "\n".join([await self._search(query) for query in queries])
        visible = set(leaks(seen, {cell for row in question.gold for cell in row.values()})) | set(keys)
        rows = ([cell if cell in visible else "?" for cell in row.values()] for row in question.gold)
        grade = await self._environment.grade(markdown_table(question.columns, rows))
        self.scores[f"snippets only, {kind}: reward before call cost"].append(grade.scores["f1_by_value"])
        for url, snippet in RESULT.findall(seen) if kind == "withheld" else ():
            page = pages[url]
            rest = snippet.replace(page.subject, "") if page.subject else snippet
            self.counts["withheld snippets"] += 1
            hidden = (page.at(mention) for mention in page.mentions if mention.kind != "subject")
            self.counts["withheld values in snippets"] += sum(says(rest, value) for value in hidden)

    async def _unrelated_queries(self, question: Question, task: Task, pages: dict[str, Page]) -> None:
        """With snippets that reveal: other topics, the question less its subject, and rows that it has no tie to."""
        asked = {question.subject, *(cell for row in question.gold for cell in row.values())}
        asked |= {pages[step.url].subject for step in question.proof}
        tied = {name for page in pages.values() if asked & set(page.names) for name in page.names}
        others = sorted({page.subject for page in pages.values()} - tied - {""})
        queries = [*OFF_TOPIC, " ".join(question.columns), *stream(question.text).sample(others, min(5, len(others)))]
        if question.subject:
            queries.append(question.text.replace(question.subject, ""))
        sources = {step.url for step in question.proof}
        values = [cell for row in question.gold for cell in list(row.values())[1:]]
        await self._environment.reset(task)
        for query in queries:
            self.counts["unrelated queries"] += 1
            snippets = (snippet for url, snippet in RESULT.findall(await self._search(query)) if url in sources)
            self.counts["answers revealed by them"] += any(says(text, value) for text in snippets for value in values)

    async def _search(self, query: str) -> str:
        return (await self._environment.step(Call("web_search", {"query": query}))).observation


async def audit(worlds: int, scenario_name: str = "search_fictional_full") -> dict[str, float]:
    scenario = load_scenario(scenario_name)
    assert scenario.state.world
    themes, model = scenario.state.world.theme, make_task(scenario)
    async with EnvironmentSpec(scenario).opened() as environment:
        tally = Audit(environment)
        for number in range(worlds):
            theme = themes[number % len(themes)]
            await tally.world(theme, build_world(theme, number), model)
    sizes = {"worlds": worlds, "fewest rows": min(tally.sizes), "most rows": max(tally.sizes)}
    return sizes | dict(tally.counts) | {name: fmean(scores) for name, scores in tally.scores.items()}


if __name__ == "__main__":
    for label, figure in asyncio.run(audit(int(sys.argv[1]) if sys.argv[1:] else 200)).items():
        print(f"{label:<52}{figure:>10.4f}" if isinstance(figure, float) else f"{label:<52}{figure:>10,}")
