import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from simrl.cli.asking import asker, with_model
from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import Json, WorldModelOptions
from simrl.cli.world_views import View, overview, page_view, question_view, search_view, table_view
from simrl.core.calls import to_json
from simrl.core.console import err, progress_bars, say
from simrl.core.errors import InputError
from simrl.core.files import refuse_existing, write_text
from simrl.core.state import State
from simrl.models.chat import ChatModel
from simrl.scenario.importers.widesearch import scenario_text, widesearch_tasks
from simrl.worlds.drafting import draft_theme
from simrl.worlds.loading import load_theme
from simrl.worlds.world import WORLDS_A_SEED, build_world, read_world

command = typer.Typer(help="Build, browse and draft fictional worlds.", no_args_is_help=True, rich_markup_mode=None)

Force = Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")]
OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", dir_okay=False, help="The file to write.")]


@command.command()
def build(
    theme: Annotated[
        str, typer.Argument(metavar="THEME", help="A path, or a name in ./fictional_worlds or among the bundled ones.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Gets one .sqlite file a world.")],
    count: Annotated[int, typer.Option(min=1, max=WORLDS_A_SEED, help="How many worlds.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="No two seeds share a world.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; by default, one a core.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Build worlds from a theme: their facts, their web, and questions that are proven to be answerable."""
    from simrl.worlds.batch import building, keep

    loaded, first, questions = load_theme(theme), seed * WORLDS_A_SEED, 0
    numbers = range(first, first + count)
    with (
        building(partial(build_world, loaded), numbers, jobs or os.cpu_count() or 1) as worlds,
        progress_bars() as bars,
    ):
        for world in bars.track(worlds, count, description=loaded.name):
            keep(world, out, replace=force)
            questions += len(world.questions)
    summary = {"theme": loaded.name, "worlds": count, "questions": questions, "out": str(out)}
    say(
        to_json(summary)
        if as_json
        else "{worlds:,} of {theme} in {out}, with {questions:,} questions".format(**summary)
    )


@command.command()
def show(
    world: Annotated[str, typer.Argument(metavar="WORLD", help="A .sqlite file, or a theme to build one from.")],
    number: Annotated[int, typer.Option(min=0, help="Which of a theme's worlds.")] = 0,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Print a table's rows.")] = None,
    search: Annotated[str | None, typer.Option(metavar="QUERY", help="Search the world's web.")] = None,
    withhold: Annotated[bool, typer.Option("--withhold", help="With --search, withhold values from snippets.")] = False,
    page: Annotated[str | None, typer.Option(metavar="URL", help="Print a page.")] = None,
    question: Annotated[int | None, typer.Option(metavar="N", help="Print a question's SQL, answer and proof.")] = None,
    as_json: Json = False,
) -> None:
    """Browse a world. With no option, list its tables, sites and questions."""
    if sum(choice is not None for choice in (table, search, page, question)) > 1:
        raise InputError("choose one of --table, --search, --page and --question")
    if withhold and search is None:
        raise InputError("--withhold needs --search")
    is_file = Path(world).suffix in (".sqlite", ".sqlite3", ".db")
    loaded = read_world(Path(world)) if is_file else build_world(load_theme(world), number)
    with State(loaded.snapshot) as state:
        view: View
        if table is not None:
            view = table_view(state, table)
        elif search is not None:
            view = search_view(state, search, withheld=withhold)
        elif page is not None:
            view = page_view(state, page)
        else:
            view = overview(loaded, state) if question is None else question_view(loaded, question)
    say(to_json(view.data) if as_json else view.text)


@command.command()
@with_option_groups
def draft(
    sentence: Annotated[str, typer.Argument(metavar="SENTENCE", help="What the worlds should be about.")],
    out: OutFile,
    models: WorldModelOptions,
    attempts: Annotated[int, typer.Option(min=1, help="How many drafts the model may make.")] = 4,
    force: Force = False,
) -> None:
    """Have a model draft a theme. It is written only once worlds have been built from it."""
    _refuse_to_replace(out, force)
    if not sentence.strip():
        raise InputError("say in one sentence what the worlds should be about")
    settings = models.settings()
    if settings is None:
        raise InputError("drafting needs a model: pass --world-model URL")

    async def drafted(model: ChatModel) -> str:
        return await draft_theme(sentence, out.name, asker(model, sentence), attempts)

    write_text(out, with_model(settings, "draft a theme", drafted))
    err.print(f"Wrote {out}. Look it over with `simrl world show {out}`.", soft_wrap=True)


@command.command()
def widesearch(
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="JSON Lines of instance_id, query and evaluation.")],
    gold: Annotated[Path, typer.Option(metavar="DIR", help="The folder with a gold CSV file for each instance_id.")],
    out: OutFile,
    force: Force = False,
) -> None:
    """Write a scenario that trains in fictional worlds and is tested on WideSearch's tasks."""
    _refuse_to_replace(out, force)
    found = widesearch_tasks(tasks, gold, out.parent)
    write_text(out, scenario_text(found))
    err.print(
        f"Wrote {out}, with {len(found)} test tasks. They are about the real web: give it a `real`.", soft_wrap=True
    )


def _refuse_to_replace(path: Path, force: bool) -> None:
    if not force:
        refuse_existing(path, "choose another --out, or pass --force")
