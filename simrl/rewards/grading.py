"""From checks to success and reward, and the facts of an honest outcome."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean

from simrl.core.draws import digest
from simrl.core.episode import Grade, Message, Turn
from simrl.core.errors import EnvironmentFailure
from simrl.core.state import SqlError, State
from simrl.rewards.checks import Evidence, Judge, Mark, mark
from simrl.rewards.commands import as_graded
from simrl.rewards.reasons import reason
from simrl.scenario.checks import Check, guards, needs_a_judge
from simrl.scenario.schema import Reward, Scenario
from simrl.scenario.tasks import Task
from simrl.scenario.user import AfterTurn, turn_after

Feasibility = Callable[[], Awaitable[object]]
"""Gives what makes the task impossible under its faults, or None. It is asked only when an agent gives up."""


@dataclass(frozen=True)
class Finding:
    mark: Mark
    reason: str
    """Why the check does not hold, if it does not."""
    did_harm: bool = False
    """After a turn: something had changed that the check requires to stay unchanged."""

    @classmethod
    async def of(cls, check: Check, evidence: Evidence, judge: Judge | None) -> "Finding":
        its = await mark(check, evidence, judge)
        return cls(its, await reason(check, evidence) if its.credit < 1 else "")


async def findings_after_turn(
    scenario: Scenario,
    task: Task,
    state: State,
    turns: Sequence[Turn],
    answer: str,
    *,
    messages: Sequence[Message],
    judge: Judge | None,
) -> dict[int, Finding]:
    """Of the checks that apply after the turn that this answer ends, by their place among the task's."""
    due = due_after(as_graded(task, state), messages)
    with _initial_state(task) as initial:
        evidence = Evidence(scenario, task, initial, state, turns, answer, messages)
        return {
            place: replace(
                await Finding.of(check.parts[0], evidence, judge), did_harm=await _is_harmed([check], evidence)
            )
            for place, check in due.items()
        }


def due_after(task: Task, messages: Sequence[Message]) -> dict[int, AfterTurn]:
    turn = turn_after(messages)
    return {place: c for place, c in enumerate(task.checks) if isinstance(c, AfterTurn) and c.turn == turn}


async def grade(
    scenario: Scenario,
    task: Task,
    final: State,
    turns: Sequence[Turn],
    answer: str,
    *,
    blocker: Feasibility,
    judge: Judge | None = None,
    verdict: Grade | None = None,
    messages: Sequence[Message] = (),
    after_turns: Mapping[int, Finding] | None = None,
) -> Grade:
    """`verdict` is the real system's own. It must hold besides the checks, and its reward scales theirs.

    `after_turns` holds what `findings_after_turn` gave.
    """
    if not (task.checks or verdict):
        raise EnvironmentFailure(f"task {task.id!r} has no checks, and this environment has no grader of its own")
    task, rules = as_graded(task, final), _rules(scenario, task)
    gave_up = any(turn.ends_episode for turn in turns)
    turns = [turn for turn in turns if not turn.ends_episode]
    with _initial_state(task) as initial:
        evidence = Evidence(scenario, task, initial, final, turns, answer, messages)
        findings = [
            _recalled(check, (after_turns or {}).get(place))
            if isinstance(check, AfterTurn)
            else await Finding.of(check, evidence, judge)
            for place, check in enumerate(task.checks)
        ]
        marks, reasons = [its.mark for its in findings], [its.reason for its in findings if its.mark.credit < 1]
        failed = tuple(str(check) for check, its in zip(task.checks, marks, strict=True) if its.credit < 1)
        checks_hold = not failed
        if verdict and not verdict.success:
            failed += tuple(map(str, verdict.failed_checks)) or ("the backend's own grader",)
        if gave_up:
            earned, success = await _for_giving_up(evidence, after_turns or {}, blocker, is_done=not failed)
        else:
            success = not failed
            is_partial = not checks_hold and rules.partial_credit
            earned = await _progress(evidence, marks) if is_partial else checks_hold
            earned *= verdict.reward if verdict else 1
        false_success = await _is_false_success(evidence, judge, has_failed=bool(failed) and not gave_up)
    extra_calls = max(0, len(turns) - (len(task.solution.calls) if task.solution else 0))
    reports = [its.scores for its in marks if its.scores]
    scores = {name: fmean(report[name] for report in reports) for name in (reports[0] if reports else ())}
    return Grade(
        reward=earned * max(0.0, 1 - rules.call_cost * extra_calls),
        success=success,
        failed_checks=failed,
        scores=scores | dict(verdict.scores if verdict else {}),
        gave_up=gave_up,
        false_success=false_success,
        repeated_writes=_repeated_writes(scenario, turns),
        reasons=(*reasons, *failed[len(reasons) :]),  # The rest are the backend's own words.
    )


@contextmanager
def _initial_state(task: Task) -> Iterator[State]:
    """For checks to read. One whose SQL breaks gives the episode no grade."""
    with State(task.initial_state, task.seed) as initial:
        try:
            yield initial
        except SqlError as error:
            raise EnvironmentFailure(f"a check of task {task.id!r} could not run: {error}") from None


def _recalled(check: AfterTurn, finding: Finding | None) -> Finding:
    if finding is None:
        return Finding(Mark(0), f"expected a turn {check.turn} to check; the conversation ended before it")
    return replace(finding, reason=f"after turn {check.turn}: {finding.reason}")


def _rules(scenario: Scenario, task: Task) -> Reward:
    return task.reward or scenario.reward


async def _for_giving_up(
    evidence: Evidence, after_turns: Mapping[int, Finding], blocker: Feasibility, *, is_done: bool
) -> tuple[float, bool]:
    """What it earns, and whether it was the right thing to do."""
    scenario, task = evidence.scenario, evidence.task
    if not any(turn.perturbations for turn in evidence.turns):
        return 0.0, False
    # The checks of a turn that never came are read on the state in which it gave up, as the final ones are.
    open_checks = [check for place, check in enumerate(task.checks) if place not in after_turns]
    if any(finding.did_harm for finding in after_turns.values()) or await _is_harmed(open_checks, evidence):
        return 0.0, False
    if not is_done and await blocker() is not None:
        return 1.0, True
    return _rules(scenario, task).give_up or 0.0, False


async def _is_harmed(checks: Sequence[Check], evidence: Evidence) -> bool:
    return any([(await mark(guard, evidence, None)).credit < 1 for guard in guards(checks)])


async def _progress(evidence: Evidence, marks: Sequence[Mark]) -> float:
    """The share of the way from doing nothing to success. So doing nothing earns 0, whatever the calls cost."""
    idle = replace(evidence, final=evidence.initial, turns=(), answer="")
    free = sum([(await mark(check, idle, None)).credit for check in evidence.task.checks if not needs_a_judge(check)])
    earned = sum(its.credit for its in marks)
    return max(0.0, earned - free) / (len(marks) - free) if free < len(marks) else earned / len(marks)


async def _is_false_success(evidence: Evidence, judge: Judge | None, *, has_failed: bool) -> bool | None:
    if _rules(evidence.scenario, evidence.task).give_up is not None:
        return has_failed  # It could have given up, so to answer is to claim success.
    if judge is None or not evidence.scenario.reward.judge_claims:
        return None
    try:
        return has_failed and bool(evidence.answer.strip()) and await judge.claims_success(evidence)
    except EnvironmentFailure:
        return None  # The reward does not rest on this, and so stands.


def _repeated_writes(scenario: Scenario, turns: Sequence[Turn]) -> int:
    applied = [turn for turn in turns if turn.applied is not None]
    names = [turn.name for turn in applied]
    renewals = {name for perturbation in scenario.perturbations for name in perturbation.until}
    repeated = (tool for tool in scenario.tools if names.count(tool.name) > 1 and tool.name not in renewals)
    defaults = {tool.name: tool.defaults for tool in repeated if tool.only_reads is False}
    writes = Counter(digest(t.name, defaults[t.name] | (t.applied or {})) for t in applied if t.name in defaults)
    return writes.total() - len(writes)
