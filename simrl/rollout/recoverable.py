"""Whether the careful agent can do a scenario's tasks under each fault, and whether care pays there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from simrl.core.episode import Episode
from simrl.core.errors import Problem
from simrl.core.text import counted
from simrl.envs.careful.agent import Blocked
from simrl.envs.careful.route import route_of
from simrl.envs.environment import feasibility
from simrl.envs.protocol import Environment
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import CarefulAgent, RetryingAgent
from simrl.scenario.conditions import depends_on_state
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Script, Task

_LEAST_CHANCE = 0.3
"""A rarer fault is tried at this rate, or most draws would not meet it."""


@dataclass(frozen=True)
class _Try:
    task: Task
    episode: Episode
    blocked: Blocked | None

    @property
    def script(self) -> Script:
        return self.task.solution or Script()

    @property
    def is_done(self) -> bool:
        return self.blocked is None and bool(self.episode.grade and self.episode.grade.success)


@dataclass
class Recoverability:
    verdicts: dict[str, str] = field(default_factory=dict)
    """By perturbation, what came of the careful agent under it alone."""
    impossible: list[Problem] = field(default_factory=list)
    """Where it cannot succeed, and may not give up."""
    notes: list[Problem] = field(default_factory=list)


async def recoverability(scenario: Scenario, tasks: Sequence[Task], environment: Environment) -> Recoverability:
    """The solutions of these tasks are known to succeed with no fault."""
    result = Recoverability()
    for perturbation in scenario.perturbations if tasks else ():
        if perturbation.effect is None:
            result.verdicts[perturbation.name] = "unverified: it needs a world model"
            continue
        tries = [await _careful(scenario, task.under([frequent(perturbation)]), environment) for task in tasks]
        if not (met := [each for each in tries if each.episode.perturbations]):
            result.verdicts[perturbation.name] = "no solution meets it"
            continue
        result.verdicts[perturbation.name] = _verdict(met)
        result.notes += _unknown_recovery(perturbation, met, may_give_up=scenario.reward.give_up is not None)
        if _needs_more_than_a_retry(perturbation) and await _retrying_does_as_well(met, environment):
            cause = (
                f"under {perturbation.name!r}, sending the call again at once earns as much as the recovery, so a "
                "policy need not learn that; make it last longer, or add a check that a repeat breaks"
            )
            result.notes.append(Problem(cause, perturbation.place()))
        if scenario.reward.call_cost and perturbation.split == "train":
            result.notes += await _care_is_punished(scenario, perturbation, tries, environment)
    return result


def frequent(perturbation: Perturbation) -> Perturbation:
    if perturbation.probability is None or perturbation.chance == 0:
        return perturbation
    chance = 1.0 if perturbation.per == "episode" else max(perturbation.chance, _LEAST_CHANCE)
    return perturbation.model_copy(update={"probability": chance})


async def _careful(scenario: Scenario, task: Task, environment: Environment) -> _Try:
    agent = CarefulAgent(scenario, task)
    episode = await run_episode(environment, agent, task)
    if (blocked := agent.blocked) and blocked.for_good:  # If there is a way round after all, it has merely failed.
        blocked = (await feasibility(scenario).attempt(task, await route_of(scenario, task))).blocked
    return _Try(task, episode, blocked)


def _verdict(met: Sequence[_Try]) -> str:
    done, blocked = [each for each in met if each.is_done], sum(each.blocked is not None for each in met)
    parts = [f"recovers in {len(done)} of {len(met)} draws"]
    if done:
        most = max(len(each.episode.turns) for each in done)
        parts[0] += f", with at most {counted(most, 'call')}"
    if blocked:
        parts.append(f"{blocked} cannot be done")
    return "; ".join(parts)


def _unknown_recovery(perturbation: Perturbation, met: Sequence[_Try], *, may_give_up: bool) -> Iterator[Problem]:
    advice = (
        "mend its `recovery`" if perturbation.recovery else "if there is a way past it, write that as its `recovery`"
    )
    if lost := next((each for each in met if not (each.is_done or each.blocked)), None):
        cause = f"the careful agent fails task {lost.task.id!r} under {perturbation.name!r} (seed {lost.task.seed})"
        yield Problem(f"{cause}; {advice}", perturbation.place())
    elif may_give_up and _may_have_a_way(perturbation) and any(each.blocked for each in met):
        cause = f"giving up earns 1 under {perturbation.name!r}, although its `when` reads a state that may change"
        yield Problem(f"{cause}; {advice}", perturbation.place())


def _may_have_a_way(perturbation: Perturbation) -> bool:
    return perturbation.recovery is None and depends_on_state(perturbation)


def _needs_more_than_a_retry(perturbation: Perturbation) -> bool:
    has_calls = any(step != "retry" for step in perturbation.recovery or ())
    may_go_through = perturbation.refuses and bool(perturbation.executes)
    return has_calls or may_go_through or bool(perturbation.refuses and (perturbation.seconds or perturbation.until))


async def _retrying_does_as_well(met: Sequence[_Try], environment: Environment) -> bool:
    blind = [await run_episode(environment, RetryingAgent(each.script), each.task) for each in met]
    careful = fmean(each.episode.reward or 0 for each in met)
    return 0 < careful <= fmean(episode.reward or 0 for episode in blind)


async def _care_is_punished(
    scenario: Scenario, perturbation: Perturbation, tries: Sequence[_Try], environment: Environment
) -> list[Problem]:
    """GRPO divides by a group's spread, so a group that differs by one call's cost pulls as hard as any other."""
    wins = losses = 0
    for each in tries:
        careless = await run_episode(environment, CarefulAgent(scenario, each.task, lambda: False), each.task)
        wins += (each.episode.reward or 0) > (careless.reward or 0)
        losses += (each.episode.reward or 0) < (careless.reward or 0)
    if not 0 < wins <= 2 * losses:
        return []
    cause = (
        f"under {perturbation.name!r}, care is needed in {wins} draws and only costs calls in {losses}; advantages are "
        "scaled within each group, so those weigh the same and a policy may not learn it; set reward.call_cost to 0"
    )
    return [Problem(cause, perturbation.place())]
