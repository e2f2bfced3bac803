"""The moves that get an agent past one perturbation: the author's, or else those of its schedule and effect."""

import re
from collections.abc import Mapping
from typing import Any

from simrl.core.calls import Call, to_json
from simrl.core.episode import Turn
from simrl.effects.protocol import Move, Recovery
from simrl.scenario.builtin_tools import WAIT
from simrl.scenario.conditions import RETRY_AFTER, argument_values
from simrl.scenario.perturbation import Perturbation, RecoveryCall
from simrl.scenario.schema import ToolSpec
from simrl.scenario.tools import sql_names
from simrl.scenario.variables import fill


def recovery_of(
    perturbation: Perturbation,
    turn: Turn,
    tool: ToolSpec,
    variables: Mapping[str, Any],
    left: float,
    renewal: Call | Move | None,
) -> Recovery:
    """`left` is the seconds for which it still lasts, and `renewal` what to do about one that lasts `until` a call."""
    if perturbation.recovery is not None:
        variables = {**variables, RETRY_AFTER: left} if perturbation.seconds else variables
        return [_authors(step, turn, tool, variables) for step in perturbation.recovery]
    effect = perturbation.effect
    moves = effect.recovery(turn) if effect else () if perturbation.execution_chance == 1 else (Move.RETRY,)
    is_lost_read = bool(effect and effect.hides_reply and tool.only_reads)
    never_works = perturbation.execution_chance == 0 or is_lost_read
    if never_works and (perturbation.is_permanent or renewal is Move.GIVE_UP):
        return halves(perturbation, turn) or (*(move for move in moves if move is Move.LOOK), Move.GIVE_UP)
    if Move.RETRY not in moves:
        return moves
    # A call that may have gone through is looked into before it is sent again.
    if perturbation.execution_chance > 0 and turn.is_error and Move.LOOK not in moves:
        moves = (Move.LOOK, *moves)
    if perturbation.seconds:
        return (Call(WAIT.name, {"seconds": left}), *moves)
    if isinstance(renewal, Call):
        return (renewal, *moves)
    return () if perturbation.until and renewal is None else moves


def halves(perturbation: Perturbation, turn: Turn) -> Recovery:
    """A batch that a `when` refuses may pass in two parts."""
    named = re.findall(r":(\w+)", perturbation.when or "")
    for name, items in turn.arguments.items():
        if isinstance(items, list) and len(items) > 1 and not sql_names({name: None}).keys().isdisjoint(named):
            middle = len(items) // 2
            return [Call(turn.name, turn.arguments | {name: part}) for part in (items[:middle], items[middle:])]
    return ()


def _authors(step: str | RecoveryCall, turn: Turn, tool: ToolSpec, variables: Mapping[str, Any]) -> Call | Move:
    if isinstance(step, str):
        return Move(step)
    values = {**variables, **argument_values(to_json(step.arguments), tool, turn.arguments)}
    return Call(step.name, fill(step.arguments, values))
