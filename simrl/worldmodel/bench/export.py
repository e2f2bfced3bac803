"""Transcripts of recorded traces as benchmark records."""

from collections.abc import Iterable, Iterator
from typing import Any

from simrl.core.draws import digest, seed_for, stream
from simrl.scenario.schema import Scenario
from simrl.worldmodel.transcripts import Transcript


def to_records(scenario: Scenario, transcripts: Iterable[Transcript], most: int | None) -> Iterator[dict[str, Any]]:
    """One for each turn, or for `most` drawn turns of each transcript. No two ask the same question."""
    # Demonstrations stand in the system prompt with their replies, and may have been taken from these traces.
    given_away = [demonstration.call for demonstration in scenario.demonstrations]
    asked: set[str] = set()
    for transcript in transcripts:
        turns, trajectory = transcript.turns, transcript.trajectory
        numbers = [number for number, turn in enumerate(turns, 1) if turn.call not in given_away]
        if most is not None and most < len(numbers):
            numbers = sorted(stream("export", trajectory).sample(numbers, most))
        for number in numbers:
            if (question := digest(transcript.messages(number))) not in asked:
                asked.add(question)
                yield {
                    "task": scenario.domain,
                    "id": seed_for(trajectory),
                    "system_str": transcript.system,
                    "prompt": [turn.request for turn in turns[:number]],
                    "response": [turn.reply for turn in turns[:number]],
                    "current_prompt": turns[number - 1].request,
                    "turn_idx": number,
                    "total_turns": len(turns),
                }
