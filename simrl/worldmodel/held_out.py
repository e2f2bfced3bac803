"""How often a world model writes the recorded reply, for reads, writes and faults apart."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from simrl.models.chat import ChatModel, ContextOverflow, ModelSettings
from simrl.models.opening import opened_model
from simrl.scenario.schema import Scenario
from simrl.scenario.wire import read_observation
from simrl.worldmodel.fidelity import tool_role
from simrl.worldmodel.similarity import exact_match, same_structure
from simrl.worldmodel.transcripts import Transcript, TranscriptTurn

_MEASURES = ("exact_match", "structure", "baseline")


def evaluate_held_out(
    folder: Path | str, scenarios: Mapping[str, Scenario], train: Sequence[Transcript], test: Sequence[Transcript]
) -> dict[str, Any]:
    """Each turn is predicted once by the model in the folder, unguarded, after the true turns before it.

    The baseline answers with the commonest reply in `train` to the same tool under the same faults. For a tool that
    it has not met, it repeats the episode's last reply to the same call.
    """
    unseen, test = _unseen(train, test)
    replies: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for transcript in train:
        for turn in transcript.turns:
            replies[_key(transcript, turn)][turn.observation.text] += 1
    commonest = {key: counts.most_common(1)[0][0] for key, counts in replies.items()}

    marks: dict[str, list[tuple[bool, bool, bool]]] = {kind: [] for kind in ("all", "reads", "writes", "faults")}
    for transcript, predicted in zip(test, asyncio.run(_all_predictions(str(folder), test)), strict=True):
        for number, (turn, text) in enumerate(zip(transcript.turns, predicted, strict=True)):
            earlier = (each for each in reversed(transcript.turns[:number]) if each.call == turn.call)
            baseline = commonest.get(_key(transcript, turn), next((each.observation.text for each in earlier), None))
            truth = turn.observation.text
            mark = (
                exact_match(text, truth),
                text is not None and same_structure(text, truth),
                exact_match(baseline, truth),
            )
            for kind in ("all", _kind(turn, scenarios[transcript.task.scenario])):
                marks[kind].append(mark)
    return {"unseen": unseen} | {
        kind: {"turns": len(made)} | dict(zip(_MEASURES, map(fmean, zip(*made, strict=True)), strict=True))
        for kind, made in marks.items()
        if made
    }


def _key(transcript: Transcript, turn: TranscriptTurn) -> tuple[str, ...]:
    return transcript.task.scenario, turn.call.name, *turn.perturbations


def _unseen(train: Sequence[Transcript], test: Sequence[Transcript]) -> tuple[str, Sequence[Transcript]]:
    """The strictest test that there is material for: a scenario may have a single state."""
    scenarios = {transcript.task.scenario for transcript in train}
    if new := [transcript for transcript in test if transcript.task.scenario not in scenarios]:
        return "scenarios", new
    states = {transcript.state for transcript in train}
    if new := [transcript for transcript in test if transcript.state not in states]:
        return "states", new
    trajectories = {transcript.trajectory for transcript in train}
    if new := [transcript for transcript in test if transcript.trajectory not in trajectories]:
        return "trajectories", new
    return "nothing", test


async def _all_predictions(path: str, test: Sequence[Transcript]) -> list[list[str | None]]:
    async with opened_model(ModelSettings(path=path, temperature=0)) as model:
        return await asyncio.gather(*(_predictions(model, transcript) for transcript in test))


async def _predictions(model: ChatModel, transcript: Transcript) -> list[str | None]:
    texts: list[str | None] = []
    for number in range(1, len(transcript.turns) + 1):
        try:
            completion = await model.complete(transcript.messages(number)[:-1], key=transcript.state, seed=number)
            texts.append(None if completion.cut_off else read_observation(completion.text))
        except ContextOverflow:
            texts.append(None)
    return texts


def _kind(turn: TranscriptTurn, scenario: Scenario) -> str:
    if turn.perturbations:
        return "faults"
    return "writes" if tool_role(turn.call.name, scenario)[1] else "reads"
