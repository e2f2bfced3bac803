"""How good a predicted observation is, from 0 to 25: nine parts a judge's rubric, and one part a rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from simrl.models.chat import ChatModel
from simrl.models.replies import UnusableAnswer
from simrl.scenario.schema import Domain
from simrl.scenario.wire import read_observation
from simrl.worldmodel.bench.judge import Case, judge
from simrl.worldmodel.similarity import exact_match
from simrl.worldmodel.stages.data import Query

BEST = 25
RULE_ALONE = f"No judge was given, so the score is the rule's alone: {BEST} for an exact match, and otherwise 0."


@dataclass(frozen=True)
class Score:
    exact: bool
    """The rule: the true observation, but for timestamps, hashes and the layout of JSON."""
    rubric: int | None = None
    """From 5 to 25; 0 with no observation or no valid verdict; None with no judge."""
    invalid_verdict: bool = False

    @property
    def reward(self) -> float:
        rule = BEST * self.exact
        return float(rule) if self.rubric is None else (9 * self.rubric + rule) / 10


@dataclass(frozen=True)
class Scorer:
    domain: Domain
    model: ChatModel | None
    prompt: str
    """The judge's system prompt."""
    others: Mapping[Domain, str] = field(default_factory=dict)
    """Its prompts for the other domains of a mixture."""

    async def __call__(self, query: Query, reply: str | None) -> Score:
        """`reply` is all that was written, or None if that was cut off. An outage raises `EnvironmentFailure`."""
        prediction = None if reply is None else read_observation(reply)
        truth = read_observation(query.reply) or ""
        exact = exact_match(prediction, truth)
        if self.model is None:
            return Score(exact)
        if prediction is None:
            return Score(exact, 0)
        *earlier, turn = (message["content"] for message in query.messages[1:])
        domain = query.domain if query.domain and query.domain in self.others else self.domain
        prompts = {**self.others, self.domain: self.prompt}
        case = Case(domain, list(zip(earlier[::2], earlier[1::2], strict=True)), turn, prediction, truth)
        try:
            evaluation = await judge(self.model, case, key=query.trajectory, prompts=prompts)
        except UnusableAnswer:
            return Score(exact, 0, invalid_verdict=True)
        return Score(exact, evaluation.total)
