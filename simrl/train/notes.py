"""What a run says before it starts: where a scenario or a setting may not do what its author meant."""

from collections.abc import Iterator, Sequence

from simrl.core.console import err, warn
from simrl.rollout.audit import preflight
from simrl.scenario.mixtures import dealt
from simrl.train.parts import has_a_solution
from simrl.train.plan import Plan

_AUDITED_OF_MANY = 4
"""Playing one scenario's solutions and cheats takes about half a second."""
_MOST_SHOWN = 30


def print_notes(plan: Plan, *, audit: bool) -> None:
    """With `audit`, it also raises what `simrl check` would refuse."""
    mixture, config = plan.mixture, plan.config
    names = dealt(_AUDITED_OF_MANY, mixture.sample, 1) if mixture.is_large else mixture.parts
    audited = [note for name in names if audit for note in preflight(mixture.parts[name].scenario)]
    _print_some("Note", [*setting_notes(plan), *mixture.notes, *audited])
    unreal = [
        name for name, part in mixture.evaluated.items() if part.scenario.real and plan.evaluated_on[name] != "real"
    ]
    cause = "scoring in simulation only, since the real server of {} cannot be reset or read back."
    _print_some("Warning", list(map(cause.format, unreal)))
    if config.max_staleness < config.train.max_staleness:
        warn("train.max_staleness has no effect, since verl is told to replace groups.")


def setting_notes(plan: Plan) -> Iterator[str]:
    mixture = plan.mixture
    if held_out := [name for name in mixture.parts if name not in mixture.trained]:
        which = f"{len(held_out):,} scenarios are" if held_out[1:] else f"{held_out[0]} is"
        yield f"with only `split: test` tasks, {which} held out, and never trained on"
    if mixture.is_large:
        tasks = sum(part.test_tasks for part in mixture.evaluated.values())
        yield (
            f"of {len(mixture.parts):,} scenarios, {len(mixture.evaluated):,} are evaluated, on {tasks:,} tasks; "
            "eval.total sets the most"
        )
    if plan.config.policy.model is None and len(mixture.sample) < len(mixture.trained):
        yield (
            f"the tiny policy cannot read tool schemas, and warms up on only {len(mixture.sample)} of the scenarios; "
            "to learn from all, train a pretrained model with policy.model="
        )
    if plan.config.policy.model is None and plan.config.train.generated.share:
        yield "the tiny policy cannot read tool schemas, so it will fail in the scenarios of train.generated"
    for name, part in mixture.sample.items():
        for pack in plan.variety(name).unused_packs:
            yield f"train.mix: {pack} has nothing new for {name}, whose own perturbations take that share"
        unsolved = [task.id for task in part.scenario.tasks if not has_a_solution(part.scenario, task)]
        if unsolved and plan.config.train.is_guided:
            yield f"{name}: with no `solution`, {unsolved[0]!r} gets no guide, and is sampled even in a warm-up"


def _print_some(kind: str, messages: Sequence[object]) -> None:
    for message in messages[:_MOST_SHOWN]:
        err.print(f"{kind}: {message}", style="yellow", soft_wrap=True)
    if more := len(messages[_MOST_SHOWN:]):
        err.print(f"{kind}: and {more:,} more; `simrl check` gives all of a scenario's.", style="yellow")
