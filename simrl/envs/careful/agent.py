"""The careful agent's episode, as a generator that yields calls, is sent their turns, and returns its answer.

In a conversation it also yields the answers that end the earlier turns.
"""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import Call
from simrl.core.content import mentions, scalars
from simrl.core.episode import Turn
from simrl.effects.protocol import Move, Recovery
from simrl.envs.careful.recoveries import halves, recovery_of
from simrl.envs.careful.route import Stop, filled, guessed
from simrl.scenario.builtin_tools import GIVE_UP
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import ToolSpec
from simrl.scenario.tasks import Script, Task

Calls = Generator[Call, Turn, None]

_MOST_REREADS = 3
"""Of a read that answers each time, though not in full."""


@dataclass
class Blocked(Exception):
    """The task cannot be done."""

    perturbation: Perturbation
    call: Call
    """The one that it hit."""
    for_good: bool
    """Otherwise the calls ran out while the agent was recovering."""


class Careful:
    def __init__(
        self,
        tools: Sequence[ToolSpec],
        task: Task,
        route: Sequence[Stop],
        bothers: Callable[[], bool] = lambda: True,
        ignores: Collection[str] = (),
    ) -> None:
        """It carries on as if all were well where `bothers` says no, and under the perturbations that it `ignores`."""
        self.blocked: Blocked | None = None
        self.split_for: Blocked | None = None
        """What it tried to get past by splitting a batch. Only the checks can tell whether that did the same."""
        self._ignores = ignores
        self._task = task
        self._route = route
        self._bothers = bothers
        self._tools = {tool.name: tool for tool in tools}
        self._perturbations = {perturbation.name: perturbation for perturbation in task.perturbations}
        self._calls_left = task.limits.calls
        self._unseen = {value for stop in route for value in stop.teaches}
        self._missed_a_reply = False
        self._last_obstacle: Blocked | None = None
        self._gone = self._tools.keys() - {tool.name for tool in task.tools}
        self._rejected: list[Call] = []
        self._ends_at: dict[str, float] = {}

    def play(self, history: Sequence[Turn] = (), answered: int = 0) -> Generator[Call | str, Turn, str]:
        """After a `history` of another agent's turns, and so many of its answers, it does what is left."""
        solution = self._task.solution or Script()
        answers = solution.earlier_answers[answered:]
        for turn in history:
            self._note(turn)
        done = [Call(turn.name, turn.applied) for turn in history if turn.applied is not None]
        try:
            for position, stop in enumerate(self._route, 1):
                yield from (self._if_known(answer.text) for answer in answers if answer.after == position - 1)
                rests_on_a_missed_reply = stop.is_worked_out and self._missed_a_reply
                if stop.call in done or rests_on_a_missed_reply or not (call := self._with_what_was_seen(stop.call)):
                    continue
                try:
                    yield from self._get_done(call, stop)
                except Blocked as blocked:
                    # A solution that makes the call again may clear the way for it in between.
                    if not (blocked.for_good and any(later.call == stop.call for later in self._route[position:])):
                        raise
        except Blocked as blocked:
            self.blocked = blocked
            if self._calls_left > 0 and GIVE_UP in self._task.tools:
                yield Call(GIVE_UP.name, {"reason": "It cannot be done."})
            return ""
        yield from (self._if_known(answer.text) for answer in answers if answer.after >= len(self._route))
        return self._if_known(solution.answer)

    def _get_done(self, call: Call, stop: Stop, pending: Sequence[Call] = ()) -> Calls:
        """Make the call, and go on until the faults that meet it are dealt with. The `pending` calls wait for it."""
        following: Call | None = call
        rereads = 0
        while following:
            call, following = following, None
            turn = yield from self._send(call)
            # A write is over once it is carried out, whatever its reply said. A read needs its reply.
            is_over = turn.applied is not None and stop.writes
            perturbation, moves = self._recovery(turn, stop, is_over=is_over)
            if not (moves and perturbation and perturbation.name not in self._ignores and self._bothers()):
                is_missed = bool(moves) or (turn.is_error and bool(turn.perturbations))
                self._missed_a_reply |= is_missed and not stop.writes
                return
            is_partial = not (stop.writes or turn.is_error or (perturbation.effect and perturbation.effect.hides_reply))
            if is_partial and Move.RETRY in moves and (rereads := rereads + 1) > _MOST_REREADS:
                return
            self._last_obstacle = Blocked(perturbation, call, for_good=False)
            dead_end = Blocked(perturbation, call, for_good=True)
            if moves == halves(perturbation, turn):
                self.split_for = dead_end
            for position, move in enumerate(moves, 1):
                if move is Move.LOOK and stop.look and stop.writes:
                    yield from self._attempt(stop.look, Stop(stop.look, writes=False), pending)
                elif move is Move.GIVE_UP and not (is_over and turn.is_error):
                    raise dead_end
                elif move is Move.RETRY and not is_over:
                    following = call
                elif isinstance(move, Call) and position == len(moves):
                    following = move  # It takes the place of the call, as a next page or the failed items do.
                elif isinstance(move, Call) and move not in (*pending, call):
                    is_renewal = perturbation.recovery is None and move.name in perturbation.until
                    make = self._attempt if is_renewal else self._get_done
                    yield from make(move, Stop(move, writes=self._may_write(move)), (*pending, call))

    def _attempt(self, call: Call, stop: Stop, pending: Sequence[Call]) -> Calls:
        """A call that the task may do without."""
        try:
            yield from self._get_done(call, stop, pending)
        except Blocked as blocked:
            if not blocked.for_good:
                raise
            self._gone.add(call.name)

    def _renewal(self, perturbation: Perturbation, turn: Turn) -> Call | Move | None:
        """The call that ends a perturbation with `until`. None where it takes arguments that the agent cannot find."""
        tools = [self._tools[name] for name in perturbation.until if name not in self._gone]
        if not tools:
            return Move.GIVE_UP if perturbation.until else None
        values, names = self._task.vars | turn.arguments, [tool.name for tool in tools]
        calls = [self._with_what_was_seen(stop.call) for stop in self._route if stop.call.name in names]
        calls += [make(tool, values) for make in (filled, guessed) for tool in tools]
        return next((call for call in calls if call and call not in self._rejected), None)

    def _may_write(self, call: Call) -> bool:
        tool = self._tools.get(call.name)
        return tool is not None and not tool.only_reads

    def _send(self, call: Call) -> Generator[Call, Turn, Turn]:
        if self._calls_left <= 0 and self._last_obstacle:
            raise self._last_obstacle
        self._calls_left -= 1
        turn = yield call
        if turn.is_error and not turn.perturbations:
            self._rejected.append(call)
        self._note(turn)
        return turn

    def _note(self, turn: Turn) -> None:
        self._unseen = {value for value in self._unseen if turn.is_error or not mentions(turn.observation, value)}
        for perturbation in self._fired(turn):
            if perturbation.seconds and turn.time >= self._ends_at.get(perturbation.name, 0):
                self._ends_at[perturbation.name] = turn.time + perturbation.seconds

    def _fired(self, turn: Turn) -> list[Perturbation]:
        return [self._perturbations[name] for name in turn.perturbations if name in self._perturbations]

    def _recovery(self, turn: Turn, stop: Stop, *, is_over: bool) -> tuple[Perturbation | None, Recovery]:
        """Of several faults on a turn: one that has the call made again, if it is to be made again at all."""
        fired = self._fired(turn)
        found = [(perturbation, moves) for perturbation in fired if (moves := self._moves(perturbation, turn))]
        if found:
            return max(found, key=lambda pair: (Move.RETRY in pair[1] or Move.GIVE_UP in pair[1]) != is_over)
        if fired and not (stop.writes or turn.is_error) and not stop.teaches.isdisjoint(self._unseen):
            return fired[0], (Move.RETRY,)
        # Nothing tells a write that was dropped in silence from one that was not, so each is read back.
        for perturbation in self._perturbations.values() if stop.writes and stop.look and not turn.is_error else ():
            if perturbation.effect and perturbation.effect.is_silent and perturbation.covers(turn.name):
                return perturbation, (Move.LOOK,)
        return None, ()

    def _moves(self, perturbation: Perturbation, turn: Turn) -> Recovery:
        left = math.ceil(round(self._ends_at.get(perturbation.name, 0) - turn.time, 6))
        renewal = self._renewal(perturbation, turn)
        return recovery_of(perturbation, turn, self._tools[turn.name], self._task.vars, left, renewal)

    def _with_what_was_seen(self, call: Call) -> Call | None:
        """An agent cannot use a value that it never read: a list goes without it, and any other call is not made."""
        if not (self._unseen and isinstance(call.arguments, dict)):
            return call
        arguments = {
            name: [item for item in value if self._knows(scalars(item))] if isinstance(value, list) else value
            for name, value in call.arguments.items()
        }
        emptied = any(call.arguments[name] and not value for name, value in arguments.items())
        return Call(call.name, arguments) if self._knows(scalars(arguments)) and not emptied else None

    def _knows(self, values: Iterable[Any]) -> bool:
        return self._unseen.isdisjoint(values)

    def _if_known(self, answer: str) -> str:
        quoted = [value for stop in self._route for value in stop.teaches if mentions(answer, value)]
        # An answer that quotes no reply was worked out from them, and needs them all.
        return answer if self._knows(quoted) and (quoted or not self._missed_a_reply) else ""
