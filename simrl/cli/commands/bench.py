import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import (
    JUDGE_KEY,
    WORLD_MODEL_KEY,
    Json,
    ModelName,
    Packs,
    ScenarioArgument,
    TokenBudget,
    Under,
    model_settings,
)
from simrl.core.calls import to_json
from simrl.core.console import err, say
from simrl.core.errors import InputError, Place, RunFailure
from simrl.core.files import refuse_existing, written_whole
from simrl.core.text import printable_line
from simrl.core.traces import read_traces
from simrl.models.chat import ModelSettings
from simrl.scenario.loading import load_scenario

if TYPE_CHECKING:
    from simrl.worldmodel.bench.running import Outcome
    from simrl.worldmodel.bench.steps import Step

command = typer.Typer(
    help="Score a world model on AgentWorldBench, or on a benchmark made of your own traces.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_CAUSES_SHOWN = 3
_URL_HELP = "An OpenAI-compatible base URL (repeat it for replicas), or a Hugging Face folder to run in this process."

Urls = Annotated[list[str], typer.Option(metavar="URL|FOLDER", help=_URL_HELP)]
OutputDir = Annotated[Path, typer.Option(metavar="DIR", help="The same command on the same folder resumes.")]
Concurrency = Annotated[int, typer.Option(min=1, max=4096, metavar="N", help="Records at once.")]


@dataclass(frozen=True)
class Requests:
    """The first two defaults are AgentWorldBench's."""

    max_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="For one reply, thoughts included.")] = 32768
    temperature: Annotated[float, typer.Option(min=0)] = 0.6
    timeout_s: Annotated[float, typer.Option(metavar="S", help="For one request.")] = 3600
    token_budget: TokenBudget = None

    def to(
        self, flag: str, urls: list[str], name: str | None, key: str | None, variable: str, concurrency: int
    ) -> ModelSettings:
        if key:
            os.environ[variable] = key  # Settings name a key's variable, and never hold the key.
        settings = model_settings(flag, urls, name or None, variable, concurrency=concurrency, **vars(self))
        assert settings is not None
        return settings


@command.command()
@with_option_groups
def infer(
    data_dir: Annotated[Path, typer.Option(metavar="DIR", help="Holds files named DOMAIN_test.jsonl.")],
    model_base_url: Urls,
    model_name: ModelName = None,
    model_api_key: Annotated[str | None, typer.Option(metavar="KEY", help=f"Or set {WORLD_MODEL_KEY}.")] = None,
    output_dir: OutputDir = Path("results"),
    concurrency: Concurrency = 128,
    *,
    requests: Requests,
) -> None:
    """Have a world model predict each record's observation, into predictions.jsonl."""
    from simrl.worldmodel.bench.records import data_files
    from simrl.worldmodel.bench.steps import CUT_OFF, Infer

    settings = requests.to("--model-base-url", model_base_url, model_name, model_api_key, WORLD_MODEL_KEY, concurrency)
    outcome = _run(Infer(), data_files(data_dir), output_dir, settings)
    if cut_off := outcome.counts[CUT_OFF]:
        _warn(f"{cut_off} of this command's predictions ran out of tokens, and are kept as they are; see --max-tokens")


@command.command()
@with_option_groups
def judge(
    predictions: Annotated[Path, typer.Option(metavar="FILE", help="The predictions.jsonl that infer wrote.")],
    judge_base_url: Urls,
    judge_model: ModelName = None,
    judge_api_key: Annotated[str | None, typer.Option(metavar="KEY", help=f"Or set {JUDGE_KEY}.")] = None,
    output_dir: OutputDir = Path("results"),
    max_retries: Annotated[int, typer.Option(min=0, metavar="N", help="Tries at a readable verdict, in all.")] = 3,
    judge_prompts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds DOMAIN/judge_system_prompt.txt. By default, simrl's own.")
    ] = None,
    concurrency: Concurrency = 32,
    *,
    requests: Requests,
) -> None:
    """Have a model grade each prediction on five dimensions, into judged.jsonl, and show the scores."""
    from simrl.worldmodel.bench.steps import Judge

    settings = requests.to("--judge-base-url", judge_base_url, judge_model, judge_api_key, JUDGE_KEY, concurrency)
    outcome = _run(Judge(max(max_retries, 1), judge_prompts), [predictions], output_dir, settings)
    score(outcome.path)
    if not judge_prompts:
        _warn("These prompts are simrl's own, so the scores do not compare with published ones; see --judge-prompts")


@command.command()
def score(
    predictions: Annotated[Path, typer.Option(metavar="FILE", help="The judged.jsonl that judge wrote.")],
    as_json: Json = False,
) -> None:
    """Show the scores, from 0 to 100, for each domain and dimension and overall."""
    from simrl.worldmodel.bench.records import read_records
    from simrl.worldmodel.bench.results import expected_records
    from simrl.worldmodel.bench.scoreboard import scoreboard
    from simrl.worldmodel.bench.scores import Judged, summarise

    expected = expected_records(predictions)
    summary = summarise(record for _, record in read_records([predictions], Judged))
    say(to_json(summary) if as_json else scoreboard(summary))
    if summary["records"] < expected:
        _warn(f"{predictions} holds only {summary['records']} of {expected} records; repeat the commands that made it")
    if not summary["valid"]:
        raise RunFailure(f"every record of {predictions} failed, so there is no score")


@command.command()
def export(
    scenario: ScenarioArgument,
    path: Annotated[Path, typer.Option("--traces", metavar="FILE", help="JSON Lines of OpenAI chats.")],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Gets DOMAIN_test.jsonl, for --data-dir.")],
    condition: Under = "clean",
    packs: Packs = None,
    turns: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw this many turns of each trace. By default, all.")
    ] = None,
) -> None:
    """Make benchmark records of recorded traces. --condition is for those that do not name their perturbations."""
    from simrl.worldmodel.bench.export import to_records
    from simrl.worldmodel.bench.records import SUFFIX
    from simrl.worldmodel.transcripts import from_traces

    loaded = load_scenario(scenario, packs or ())
    target, count = out / f"{loaded.domain}{SUFFIX}", 0
    refuse_existing(target, "rename it, or choose another --out")
    transcripts = asyncio.run(from_traces(loaded, read_traces(path), loaded.perturbations_for(condition)))
    with written_whole(target) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for record in to_records(loaded, transcripts, turns):
            print(to_json(record), file=file)
            count += 1
        if not count:
            cause = f"the traces hold no valid call to a tool of {loaded.name!r}, other than its demonstrations"
            raise InputError.at(Place(str(path)), cause)
    say(f"{count:,} records of {len(transcripts):,} traces in {target}")


def _run(step: "Step[Any]", inputs: list[Path], folder: Path, settings: ModelSettings) -> "Outcome":
    from simrl.worldmodel.bench.running import run_step

    outcome = asyncio.run(run_step(step, inputs, folder, settings))
    failed = outcome.failures.total()
    say(f"{outcome.records} records in {outcome.path}: {outcome.resumed} done before, {failed} failed")
    for cause, count in outcome.failures.most_common(_CAUSES_SHOWN):
        _warn(f"{count} failed: {printable_line(cause)}")
    if failed == outcome.records:
        raise RunFailure("every record failed")
    if failed:
        _warn("Repeat the command to try the failed records again. Each has its cause in error_message")
    return outcome


def _warn(message: str) -> None:
    err.print(f"{message}.", style="yellow", soft_wrap=True)
