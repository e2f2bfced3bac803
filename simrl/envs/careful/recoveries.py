"""The moves that get an agent past one perturbation: the author's, or else those of its schedule and effect."""

from collections.abc import Mapping
from typing import Any

from simrl.core.calls import Call, to_json
from simrl.core.episode import Turn
from simrl.effects.protocol import Move, Recovery
from simrl.envs.careful.route import filled
from simrl.scenario.builtin_tools import WAIT
from simrl.scenario.conditions import RETRY_AFTER, argument_values
from simrl.scenario.perturbation import Perturbation, RecoveryCall
from simrl.scenario.schema import ToolSpec
from simrl.scenario.variables import fill


def recovery_of(
    perturbation: Perturbation, turn: Turn, tools: Mapping[str, ToolSpec], variables: Mapping[str, Any], left: float
) -> Recovery:
    """`left` is the seconds for which it still lasts, if it lasts in seconds."""
    if perturbation.recovery is not None:
        variables = {**variables, RETRY_AFTER: left} if perturbation.seconds else variables
        return [_authors(step, turn, tools[turn.name], variables) for step in perturbation.recovery]
    effect = perturbation.effect
    moves = effect.recovery(turn) if effect else () if perturbation.execution_chance == 1 else (Move.RETRY,)
    if Move.RETRY not in moves:
        return moves
    # A call that may have gone through is looked into before it is sent again.
    if perturbation.execution_chance > 0 and turn.is_error and Move.LOOK not in moves:
        moves = (Move.LOOK, *moves)
    if perturbation.seconds:
        return (Call(WAIT.name, {"seconds": left}), *moves)
    if perturbation.until:
        renewals = (filled(tools[name], {**variables, **turn.arguments}) for name in perturbation.until)
        return (renewal, *moves) if (renewal := next(filter(None, renewals), None)) else ()
    if perturbation.is_permanent and perturbation.execution_chance == 0:
        return [Move.GIVE_UP if move is Move.RETRY else move for move in moves]
    return moves


def _authors(step: str | RecoveryCall, turn: Turn, tool: ToolSpec, variables: Mapping[str, Any]) -> Call | Move:
    if isinstance(step, str):
        return Move(step)
    values = {**variables, **argument_values(to_json(step.arguments), tool, turn.arguments)}
    return Call(step.name, fill(step.arguments, values))
