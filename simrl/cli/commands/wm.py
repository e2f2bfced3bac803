from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from rich.table import Table

from simrl.cli.option_groups import with_option_groups
from simrl.cli.options import JUDGE_KEY, Json, JudgeName, Packs, TokenBudget, model_settings
from simrl.core.console import out as console
from simrl.core.console import say
from simrl.core.errors import InputError
from simrl.core.files import locked
from simrl.core.text import printable
from simrl.core.validation import Model, validate
from simrl.models.chat import ModelSettings
from simrl.scenario.schema import Scenario
from simrl.worldmodel.stages.documents import read_documents
from simrl.worldmodel.stages.report import Report, check_destination
from simrl.worldmodel.stages.scenarios import Scenarios
from simrl.worldmodel.stages.settings import GspoSettings, SftSettings, SplitKey, StageSettings

if TYPE_CHECKING:
    from simrl.worldmodel.stages.endpoints import Endpoints
    from simrl.worldmodel.stages.reward import Scorer
    from simrl.worldmodel.stages.stage import Job

command = typer.Typer(
    help="Train a world model on traces. Each stage runs alone, and writes a Hugging Face folder.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

M = TypeVar("M", bound=Model)

ScenarioArguments = Annotated[
    list[str], typer.Argument(metavar="SCENARIO...", help="Each a path, a name, or a folder of scenarios.")
]

_REASONER_KEY = "SIMRL_REASONER_API_KEY"


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


def _endpoint(what: str, key_variable: str) -> Any:
    return _option(f"{what} Repeat it for replicas. A key is read from {key_variable}.", "URL")


@dataclass(frozen=True)
class StageOptions:
    model: Annotated[str, _option("What to start from: a hub name, a folder, or `tiny` for random weights.", "MODEL")]
    out: Annotated[Path, _option("The folder to write. Logs and data go beside it, in DIR.work.", "DIR")]
    traces: Annotated[list[Path] | None, _option("Chats or logs, or a folder of them. Repeatable.", "FILE")] = None
    record: Annotated[int, _option("Episodes to record on each scenario's twin, besides the traces.", "N")] = 0
    unseen: Annotated[list[str] | None, _option("A scenario or folder only to test on. Repeatable.", "SCENARIO")] = None
    force: Annotated[bool, typer.Option("--force", help="Replace the model that a stage left in --out.")] = False
    perturbations: Packs = None
    workspace: Annotated[str | None, _option("The folder in the traces that stands for /workspace.", "PATH")] = None
    holdout: Annotated[
        float | None, _option("The share of traces to test on. By default the earlier stage's, or 0.1.")
    ] = None
    split_by: Annotated[SplitKey | None, _option("What train and test never share. By default, state if many.")] = None
    test_size: Annotated[int, _option("The most test examples to measure on; 0 measures nothing.")] = 200
    steps: Annotated[int | None, _option("By default one pass over the data, or more for a tiny model.")] = None
    batch: Annotated[int, _option("Examples in a step; in GSPO, groups.")] = 16
    lr: Annotated[float | None, _option("By default, one that suits the stage and the model.")] = None
    lora_rank: Annotated[int, _option("0 trains every weight.")] = 0
    seed: Annotated[int, _option("For new weights, the order of examples and sampling; not for the split.")] = 0
    context: Annotated[int, _option("The most tokens in an example, if the model takes as many.")] = 32_768
    micro_batch_tokens: Annotated[int, _option("Lower it if a step runs out of memory.")] = 4096
    dtype: Annotated[
        Literal["float32", "bfloat16"], _option("Of the weights in this process. bfloat16 is for LoRA.")
    ] = "float32"
    device: Annotated[Literal["auto", "cpu", "cuda"], _option("auto gives any but a tiny model a GPU.")] = "auto"
    learner: Annotated[Literal["local", "verl"], _option("This process, or verl's trainer.")] = "local"
    gpus_per_node: Annotated[int, _option("Under verl.")] = 1
    nodes: Annotated[int, _option("Under verl.")] = 1
    ray_address: Annotated[str | None, _option("Under verl, a cluster to join.", "HOST:PORT")] = None
    verl: Annotated[list[str] | None, _option("Any option of verl's trainer. Repeatable.", "KEY=VALUE")] = None

    def settings(self) -> StageSettings:
        given = {name: value for name, value in vars(self).items() if name not in ("perturbations", "unseen")}
        if not (self.traces or self.record):
            raise InputError("say what to learn from: --traces FILE, or --record N for episodes on the twins")
        return _checked(StageSettings, given | {"traces": self.traces or (), "verl": _verl_options(self.verl or [])})

    @contextmanager
    def job(self, references: list[str]) -> Iterator["Job"]:
        settings, scenarios = self.settings(), Scenarios.of(self._read(references), self._read(self.unseen or []))
        check_destination(settings.out, force=settings.force)
        from simrl.tiny.recording import record_each  # After the checks, since these load torch.
        from simrl.tiny.world_model_training import save_untrained
        from simrl.worldmodel.stages.stage import Job

        with locked(settings.work):
            yield Job.of(
                scenarios, settings, save_untrained, record_each(scenarios, settings.record, settings.test_size)
            )

    def _read(self, references: list[str]) -> list[Scenario]:
        from simrl.train.parts import read_parts

        return [part.scenario for part in read_parts(references, self.perturbations or (), None)] if references else []


@dataclass(frozen=True)
class JudgeOptions:
    judge: Annotated[list[str] | None, _endpoint("The rubric's judge; without one, the rule alone.", JUDGE_KEY)] = None
    judge_name: JudgeName = None
    judge_prompts: Annotated[Path | None, _option("Prompts in AgentWorldBench's layout, not ours.", "DIR")] = None
    concurrency: Annotated[int, typer.Option(min=1, help="Requests in flight, and replies sampled at once.")] = 64
    token_budget: TokenBudget = None
    cache: Annotated[Path | None, _option("Keeps all replies. By default, replies.sqlite beside DIR.", "FILE")] = None

    def settings(self) -> ModelSettings | None:
        if self.judge_prompts and not self.judge:
            raise InputError("--judge-prompts needs --judge URL")
        return model_settings("--judge", self.judge, self.judge_name, JUDGE_KEY, token_budget=self.token_budget)

    @contextmanager
    def opened(self, scenarios: Scenarios, out: Path) -> Iterator[tuple["Endpoints", "Scorer"]]:
        from simrl.worldmodel.bench.judge_prompts import OWN_PROMPTS, read_prompts
        from simrl.worldmodel.stages.endpoints import endpoints
        from simrl.worldmodel.stages.reward import Scorer

        domain, *others = dict.fromkeys(scenario.domain for scenario in scenarios.trained)
        prompts = read_prompts(self.judge_prompts, [domain, *others]) if self.judge_prompts else OWN_PROMPTS
        settings = self.settings()
        with endpoints(self.cache or out.resolve().with_name("replies.sqlite"), self.concurrency) as asking:
            judge = asking.open(settings) if settings else None
            yield asking, Scorer(domain, judge, prompts[domain], {other: prompts[other] for other in others})


@command.command()
@with_option_groups
def cpt(
    scenarios: ScenarioArguments,
    *,
    options: StageOptions,
    documents: Annotated[
        list[Path] | None,
        _option('Text to learn too: a file, a folder, or JSON Lines of {"text"}. Repeatable.', "PATH"),
    ] = None,
    masking: Annotated[bool, _option("Whether turns that mostly repeat their action are context only.")] = True,
    as_json: Json = False,
) -> None:
    """Continued pre-training: predict the observations of whole trajectories, and the text of documents."""
    texts = read_documents(documents or [])
    with options.job(scenarios) as job:
        from simrl.worldmodel.stages import imitation, stage

        _show(stage.run_stage(job, imitation.cpt(job, masking=masking, documents=texts)), options.out, as_json)


@command.command()
@with_option_groups
def sft(
    scenarios: ScenarioArguments,
    *,
    options: StageOptions,
    reasoner: Annotated[list[str], _endpoint("The model whose reasoning is sampled.", _REASONER_KEY)],
    reasoner_name: Annotated[str | None, _option("By default, the one that /models lists.", "NAME")] = None,
    temperature: Annotated[float | None, _option("The reasoner's. By default, its server's.")] = None,
    max_tokens: Annotated[int | None, _option("In a reply of the reasoner's. By default, its server's limit.")] = None,
    turns: Annotated[int, _option("Of each trajectory, to put to the reasoner.")] = 1,
    samples: Annotated[int, _option("For each turn.")] = 3,
    threshold: Annotated[float, _option("The score, from 0 to 25, that the best sample must reach.")] = 18.0,
    judging: JudgeOptions,
    as_json: Json = False,
) -> None:
    """Supervised fine-tuning on a reasoner's reasoning, chosen by rejection sampling."""
    own = _checked(SftSettings, {"turns": turns, "samples": samples, "threshold": threshold})
    sampling = {"temperature": temperature, "max_tokens": max_tokens, "token_budget": judging.token_budget}
    reasoning = model_settings("--reasoner", reasoner, reasoner_name, _REASONER_KEY, **sampling)
    assert reasoning is not None
    judging.settings()
    with options.job(scenarios) as job:
        from simrl.worldmodel.stages import imitation, stage

        with judging.opened(job.scenarios, options.out) as (asking, score):
            prepared = imitation.sft(job, asking, asking.open(reasoning), score, own)
        _show(stage.run_stage(job, prepared), options.out, as_json)


@command.command()
@with_option_groups
def gspo(
    scenarios: ScenarioArguments,
    *,
    options: StageOptions,
    group_size: Annotated[int, _option("Replies to each turn.")] = 8,
    temperature: Annotated[float, _option("In training and in testing.")] = 1.0,
    max_tokens: Annotated[int | None, _option("In a reply. By default the model's own limit, or 2,048.")] = None,
    kl: Annotated[float, _option("The weight of the KL divergence from the starting model.")] = 0.0,
    judging: JudgeOptions,
    as_json: Json = False,
) -> None:
    """Reinforcement learning on one turn of each trajectory: nine parts a judge's rubric, one part a rule."""
    given = {"group_size": group_size, "temperature": temperature, "max_tokens": max_tokens, "kl": kl}
    own, judge = _checked(GspoSettings, given), judging.settings()
    with options.job(scenarios) as job, judging.opened(job.scenarios, options.out) as (asking, score):
        from simrl.worldmodel.stages.gspo import Gspo
        from simrl.worldmodel.stages.stage import run_stage

        _show(run_stage(job, Gspo(job, own, asking, score, judge)), options.out, as_json)


def _checked(settings: type[M], given: dict[str, Any]) -> M:
    """With each mistake under the name of its option."""
    try:
        return validate(settings, given)
    except InputError as error:
        parts = (problem.cause.partition(": ") for problem in error.problems)
        causes = (
            f"--{key.replace('_', '-')}: {rest}" if key in given else key + colon + rest for key, colon, rest in parts
        )
        raise InputError(*causes) from None


def _verl_options(pairs: list[str]) -> dict[str, Any]:
    """As on verl's own command line, where a new key has a `+` before it."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    options = {}
    for pair in pairs:
        try:
            override = OverridesParser.create().parse_override(pair)
        except HydraException:
            override = None
        if override is None or override.is_delete() or override.is_sweep_override():
            raise InputError(f"--verl: expected KEY=VALUE, such as trainer.save_freq=50, not {pair!r}")
        options[override.key_or_group] = override.value()
    return options


def _show(report: Report, folder: Path, as_json: bool) -> None:
    if as_json:
        say(report.model_dump_json())
        return
    data = report.data
    for note in report.notes:
        console.print(printable(note), soft_wrap=True)
    if requests := data.get("requests"):
        paid = "Requests: {paid:,} sent, for {tokens:,} tokens, and {remembered:,} answered from the cache."
        console.print(paid.format(**requests), soft_wrap=True)
    if report.before and report.after:
        table = Table(f"{data['test_examples']:,} test examples", box=None, pad_edge=False)
        table.add_column("before", justify="right")
        table.add_column("after", justify="right")
        for name, after in report.after.items():
            table.add_row(name.replace("_", " "), f"{report.before[name]:.4g}", f"{after:.4g}")
        console.print(table)
    for side, metrics in (report.fidelity or {}).items():
        line = (
            "{exact_match:.0%} of {turns:,} replies are exact (baseline {baseline:.0%}), {structure:.0%} in structure."
        )
        console.print(f"In {side} scenarios, {line.format(**metrics['all'])}", soft_wrap=True)
    if report.change:
        console.print("The reward changed by {mean:+.2f} (95%: {low:+.2f} to {high:+.2f}).".format(**report.change))
    steps = f"{report.settings['steps']:,} steps on {data['train_examples']:,} examples"
    console.print(
        printable(f"Wrote {folder}, after {steps}, split from the test by {report.split.by}."), soft_wrap=True
    )
