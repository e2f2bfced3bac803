"""The careful agent's episode, as a generator that yields calls, is sent their turns, and returns its answer."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from simrl.core.calls import Call
from simrl.core.content import mentions, scalars
from simrl.core.episode import Turn
from simrl.effects.protocol import Move, Recovery
from simrl.envs.careful.recoveries import recovery_of
from simrl.envs.careful.route import Stop
from simrl.scenario.builtin_tools import GIVE_UP
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.targets import only_reads
from simrl.scenario.tasks import Task

Calls = Generator[Call, Turn, None]

_MOST_REREADS = 3
"""Of a read that answers each time, though not in full."""


@dataclass
class Blocked(Exception):
    """The task cannot be done."""

    perturbation: Perturbation
    for_good: bool
    """Otherwise the calls ran out while the agent was recovering."""


class Careful:
    def __init__(
        self, scenario: Scenario, task: Task, route: Sequence[Stop], bothers: Callable[[], bool] = lambda: True
    ) -> None:
        """`bothers` is asked at each fault. Where it says no, the agent carries on as if all were well."""
        self.blocked: Blocked | None = None
        self._task = task
        self._route = route
        self._bothers = bothers
        self._tools = {tool.name: tool for tool in scenario.tools}
        self._perturbations = {perturbation.name: perturbation for perturbation in task.perturbations}
        self._calls_left = task.limits.calls
        self._unseen = {value for stop in route for value in stop.teaches}
        self._missed_a_reply = False
        self._last_obstacle: Perturbation | None = None
        self._ends_at: dict[str, float] = {}

    def play(self, history: Sequence[Turn] = ()) -> Generator[Call, Turn, str]:
        """After a `history` of another agent's turns, it does what is left."""
        for turn in history:
            self._note(turn)
        done = [Call(turn.name, turn.applied) for turn in history if turn.applied is not None]
        try:
            for stop in self._route:
                if stop.call not in done and (call := self._with_what_was_seen(stop.call)):
                    yield from self._get_done(call, stop)
        except Blocked as blocked:
            self.blocked = blocked
            if self._calls_left > 0 and GIVE_UP in self._task.tools:
                yield Call(GIVE_UP.name, {"reason": "It cannot be done."})
            return ""
        return self._answer()

    def _get_done(self, call: Call, stop: Stop) -> Calls:
        """Make the call, and go on until the faults that meet it are dealt with."""
        following: Call | None = call
        rereads = 0
        while following:
            call, following = following, None
            turn = yield from self._send(call)
            # A write is over once it is carried out, whatever its reply said. A read needs its reply.
            is_over = turn.applied is not None and stop.writes
            perturbation, moves = self._recovery(turn, stop, is_over=is_over)
            if not (moves and perturbation and self._bothers()):
                self._missed_a_reply |= not stop.writes and (bool(moves) or turn.is_error)
                return
            if not (stop.writes or turn.is_error) and Move.RETRY in moves and (rereads := rereads + 1) > _MOST_REREADS:
                return
            self._last_obstacle = perturbation
            for position, move in enumerate(moves, 1):
                if move is Move.LOOK and stop.look and stop.writes:
                    yield from self._get_done(stop.look, Stop(stop.look, writes=False))
                elif move is Move.GIVE_UP and not is_over and stop in self._route:
                    raise Blocked(perturbation, for_good=True)
                elif move is Move.RETRY and not is_over:
                    following = call
                elif isinstance(move, Call) and position == len(moves):
                    following = move  # It takes the place of the call, as a next page or the failed items do.
                elif isinstance(move, Call):
                    yield from self._get_done(move, Stop(move, writes=self._may_write(move)))

    def _may_write(self, call: Call) -> bool:
        tool = self._tools.get(call.name)
        return tool is not None and not only_reads(tool.read_only, tool.sql)

    def _send(self, call: Call) -> Generator[Call, Turn, Turn]:
        if self._calls_left <= 0 and self._last_obstacle:
            raise Blocked(self._last_obstacle, for_good=False)
        self._calls_left -= 1
        turn = yield call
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
        found = [
            (perturbation, moves)
            for perturbation in self._fired(turn)
            if (moves := recovery_of(perturbation, turn, self._tools, self._task.vars, self._left(perturbation, turn)))
        ]
        if found:
            return max(found, key=lambda pair: (Move.RETRY in pair[1] or Move.GIVE_UP in pair[1]) != is_over)
        if (fired := self._fired(turn)) and not stop.writes and not stop.teaches.isdisjoint(self._unseen):
            return fired[0], (Move.RETRY,)
        # Nothing tells a write that was dropped in silence from one that was not, so each is read back.
        for perturbation in self._perturbations.values() if stop.writes and stop.look and not turn.is_error else ():
            if perturbation.effect and perturbation.effect.is_silent and perturbation.covers(turn.name):
                return perturbation, (Move.LOOK,)
        return None, ()

    def _left(self, perturbation: Perturbation, turn: Turn) -> int:
        return math.ceil(round(self._ends_at.get(perturbation.name, 0) - turn.time, 6))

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

    def _answer(self) -> str:
        answer = self._task.solution.answer if self._task.solution else ""
        quoted = [value for stop in self._route for value in stop.teaches if mentions(answer, value)]
        # An answer that quotes no reply was worked out from them, and needs them all.
        return answer if self._knows(quoted) and (quoted or not self._missed_a_reply) else ""
