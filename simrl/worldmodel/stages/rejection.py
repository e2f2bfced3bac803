"""Rejection sampling: a reasoner reasons about a turn several times, and the best try is kept if it is good enough."""

import re
from dataclasses import dataclass
from typing import Literal

from simrl.models.chat import ChatModel, Completion
from simrl.models.replies import inert, sampling_seed
from simrl.scenario.wire import ASK_FOR_TAGS, OBSERVATION, read_observation
from simrl.worldmodel.stages.data import Query
from simrl.worldmodel.stages.reward import Scorer

Verdict = Literal["kept", "below_threshold", "no_reasoning", "unfinished"]

_OPEN = "<predicted_observation>"


@dataclass(frozen=True)
class Choice:
    query: Query
    verdict: Verdict
    reasoning: str = ""
    observation: str = ""
    """The reasoner's own, to which its reasoning leads."""
    score: float = 0.0


async def choose(query: Query, reasoner: ChatModel, score: Scorer, samples: int, threshold: float) -> Choice:
    """The reasoner never sees the true observation, and the judge never sees the reasoning."""
    *earlier, turn = query.messages
    messages = [*earlier, {"role": "user", "content": f"{turn['content']}\n\n{ASK_FOR_TAGS}"}]
    tries: list[Choice] = []
    verdict: Verdict = "unfinished"
    for number in range(samples):
        seed = sampling_seed(query.trajectory, messages, number)
        reply = await reasoner.complete(messages, key=query.trajectory, seed=seed)
        if reply.cut_off or (observation := read_observation(reply.text)) is None:
            continue
        verdict = "no_reasoning"
        if reasoning := reasoning_of(reply):
            reward = (await score(query, reply.text)).reward
            tries.append(
                Choice(query, "kept" if reward >= threshold else "below_threshold", reasoning, observation, reward)
            )
    return max(tries, key=lambda choice: (choice.score, -len(choice.reasoning)), default=Choice(query, verdict))


def reasoning_of(reply: Completion) -> str:
    """What the server sent apart, or else all that stands before the observation, in a `<think>` block or not."""
    thought, closed, said = reply.text.rpartition("</think>")
    preamble = said.rpartition(_OPEN)[0] if _OPEN in said else said.rpartition(OBSERVATION)[0]
    text = reply.thoughts.strip() or f"{thought}{closed}{preamble}"
    return inert(re.sub(r"\s*</?think>\s*", "\n", text).strip())
