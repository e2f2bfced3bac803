"""A turn of a trajectory as an episode: the world model writes the observation, and that is scored."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from statistics import fmean

from simrl.core.draws import stream
from simrl.core.episode import Episode, Grade, Status
from simrl.core.errors import EnvironmentFailure
from simrl.learn.protocol import Engine, Played, Player
from simrl.models.chat import ModelSettings
from simrl.models.chat_format import ChatFormat
from simrl.models.local.drawing import Drawing
from simrl.models.local.local_model import LocalModel
from simrl.models.sampling import Sample, SampleRequest, Trajectory
from simrl.scenario.schema import Domain
from simrl.worldmodel.stages.data import Query
from simrl.worldmodel.stages.endpoints import Endpoints, RememberingModel
from simrl.worldmodel.stages.reward import Score, Scorer


@dataclass(frozen=True)
class TurnPlayer(Player[Query]):
    format: ChatFormat
    opening: str
    stop_ids: set[int]
    max_tokens: int
    score: Callable[[Query, str | None], Awaitable[Score]]
    asking: Endpoints | None
    """What runs the judge's requests for `play_all`."""
    on_sampled: Callable[[], object] = lambda: None

    def prompt(self, query: Query) -> tuple[int, ...]:
        return tuple(self.format.conversation(query.messages).ids)

    def play_all(self, model: LocalModel, temperature: float, tasks: Sequence[Query], seed: Hashable) -> list[Played]:
        assert self.asking
        sampler, size = model.sampler(Drawing(self.stop_ids, temperature)), self.asking.concurrency
        prompts = {trajectory: self.prompt(query) for trajectory, query in {q.trajectory: q for q in tasks}.items()}
        requests = [
            SampleRequest(prompts[query.trajectory], self.max_tokens, stream(seed, index))
            for index, query in enumerate(tasks)
        ]
        samples: list[Sample] = []
        for start in range(0, len(requests), size):
            for sample in sampler.sample(requests[start : start + size]):
                samples.append(replace(sample, cache=None))
                self.on_sampled()
        replies = [(query, self._reply(sample)) for query, sample in zip(tasks, samples, strict=True)]
        scores = self.asking.each(lambda pair: self.score(*pair), replies)
        return list(map(_played, tasks, requests, samples, scores))

    async def play(self, engine: Engine, task: Query, rng: Random) -> Played:
        request = SampleRequest(self.prompt(task), self.max_tokens, rng)
        sample = await engine.sample(task.trajectory, self.stop_ids, request)
        try:
            return _played(task, request, sample, await self.score(task, self._reply(sample)))
        except EnvironmentFailure as failure:
            return _played(task, request, sample, None, str(failure))

    def _reply(self, sample: Sample) -> str | None:
        if not sample.stopped:
            return None
        return self.opening + self.format.decode(sample.ids[:-1] if sample.ids[-1] in self.stop_ids else sample.ids)


@dataclass(frozen=True)
class RemoteScorer:
    """A `Scorer` that can be sent to verl's agent workers. Each of them connects to the judge once."""

    domain: Domain
    judge: ModelSettings | None
    prompt: str
    others: Mapping[Domain, str]

    async def __call__(self, query: Query, reply: str | None) -> Score:
        model = _judge(self.judge.model_dump_json(exclude_defaults=True)) if self.judge else None
        return await Scorer(self.domain, model, self.prompt, self.others)(query, reply)


def turn_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    grades = [episode.grade for episode in episodes if episode.grade]
    metrics = {"reward": fmean(g.reward for g in grades), "exact_match": fmean(g.success for g in grades)}
    if judged := [grade.scores for grade in grades if grade.scores]:
        metrics["rubric"] = fmean(scores["rubric"] for scores in judged)
        metrics["invalid_verdicts"] = sum(scores["invalid_verdict"] for scores in judged)
        metrics["judge_outages"] = len(episodes) - len(grades)
    return metrics


def _played(
    query: Query, request: SampleRequest, sample: Sample, score: Score | None, failure: str = "the judge did not answer"
) -> Played:
    tokens = Trajectory.starting(request.context)
    tokens.add_sampled(sample.ids, sample.logprobs)
    if score is None:
        return Played(Episode(query.trajectory, 0, query.prompt, "env_failure", (), failure=failure), tokens)
    scores = {} if score.rubric is None else {"rubric": score.rubric, "invalid_verdict": int(score.invalid_verdict)}
    grade = Grade(score.reward, score.exact, scores=scores)
    status: Status = "done" if sample.stopped else "truncated"
    return Played(Episode(query.trajectory, 0, query.prompt, status, (), grade=grade), tokens)


@cache
def _judge(settings: str) -> RememberingModel:
    return RememberingModel.for_this_process(ModelSettings.model_validate_json(settings))
