"""GSPO: the model answers one turn of a trajectory several times, and moves towards its better answers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from simrl.core.console import progress_bars
from simrl.core.draws import stream
from simrl.learn.lora import merged, with_lora
from simrl.learn.settings import default_rl_lr
from simrl.models.chat import ModelSettings
from simrl.models.local.policy import save_policy
from simrl.models.local.sampler import TransformersSampler
from simrl.models.sampling import SampleRequest, Trajectory
from simrl.worldmodel.stages.data import Query
from simrl.worldmodel.stages.endpoints import Endpoints
from simrl.worldmodel.stages.reward import RULE_ALONE, Score, Scorer
from simrl.worldmodel.stages.settings import GspoSettings, StageName
from simrl.worldmodel.stages.stage import Job, Measurement
from simrl.worldmodel.stages.verl_config import gspo_job
from simrl.worldmodel.stages.verl_launch import train_with_verl

_TINY_STEPS = 100
_MOSTLY = 0.9


class Gspo:
    name: StageName = "gspo"
    objective: Literal["loss", "reward"] = "reward"

    def __init__(self, job: Job, own: GspoSettings, asking: Endpoints, score: Scorer, judge: ModelSettings | None):
        student = job.student
        self._job, self._asking, self._score, self._own = job, asking, score, own
        self._max_tokens = own.max_tokens or student.reply_tokens
        # One turn a trajectory: turns that share a prefix were found to collapse the reward.
        self._train, self._test = job.queries(1, lambda q: len(self._prompt(q)) + self._max_tokens <= student.context)
        self._steps = job.steps(len(self._train), _TINY_STEPS)
        self._lr = job.settings.lr or default_rl_lr(is_tiny=student.is_tiny, lora_rank=job.settings.lora_rank)
        if judge and score.model:
            judge = judge.model_copy(update={"name": asking.name(score.model)})
        self._verl = None
        if job.settings.learner == "verl":
            self._verl = gspo_job(job, self._train, own, judge, score.prompt, self._steps, self._lr)
        self.settings: dict[str, Any] = {"steps": self._steps, "lr": self._lr, "judge": judge and judge.name}
        self.settings |= own.model_dump() | {"max_tokens": self._max_tokens}
        self.data: dict[str, Any] = {"train_examples": len(self._train), "test_examples": len(self._test)}
        self.data |= {"requests": asking.spent} if judge else {}
        self.notes = [] if judge else [RULE_ALONE]

    def measure(self, model: Any) -> Measurement:
        """One reply to each test turn, from the same draws before and after."""
        with progress_bars() as bars:
            bar = bars.add_task("testing", total=len(self._test))
            scores = [score for _, score in self._tries(model, self._test, "test", lambda: bars.advance(bar))]
        return Measurement(_figures(scores), [score.reward if score else None for score in scores])

    def train(self, folder: Path) -> None:
        job, settings = self._job, self._job.settings
        if self._verl:
            train_with_verl(job, self._verl, folder)
            return
        model = job.student.load()
        if settings.lora_rank:
            model = with_lora(model, settings.lora_rank, settings.seed)
        job.follow(self._updates(model), self._steps, "reward")
        save_policy(merged(model), job.student.tokenizer, folder)

    def _updates(self, model: Any) -> Iterator[dict[str, float]]:
        from simrl.learn.optimizer import PolicyOptimizer  # It loads verl, which takes seconds.

        settings, own, flat = self._job.settings, self._own, []
        optimizer = PolicyOptimizer(model, settings.as_learner(own.kl), self._lr, own.temperature)
        total = len(self._train)
        passes = chain.from_iterable(stream("order", settings.seed, n).sample(self._train, total) for n in count())
        for step in range(1, self._steps + 1):
            asked = [query for query in islice(passes, settings.batch) for _ in range(own.group_size)]
            tries = self._tries(model, asked, (settings.seed, step))
            pairs = [(tokens, score.reward if score else None) for tokens, score in tries]
            groups = [pairs[start : start + own.group_size] for start in range(0, len(pairs), own.group_size)]
            figures = optimizer.update(groups, step) | _figures([score for _, score in tries])
            flat.append(figures["flat_groups"])
            yield figures
        if fmean(flat) > _MOSTLY:
            self.notes.append(
                f"In {fmean(flat):.0%} of the groups all replies scored alike, which teaches nothing: "
                "the model is nearly always right, or needs CPT or SFT first."
            )

    def _tries(
        self, model: Any, asked: Sequence[Query], draws: object, on_sampled: Callable[[], object] = lambda: None
    ) -> list[tuple[Trajectory, Score | None]]:
        """A reply to each, with the ids as they were sampled. Its score is None if the judge did not answer."""
        student, size = self._job.student, self._asking.concurrency
        sampler = TransformersSampler(model, student.stop_ids, self._own.temperature)
        prompts = {trajectory: self._prompt(query) for trajectory, query in {q.trajectory: q for q in asked}.items()}
        requests = [
            SampleRequest(prompts[query.trajectory], self._max_tokens, stream(draws, index))
            for index, query in enumerate(asked)
        ]
        trajectories: list[Trajectory] = []
        replies: list[str | None] = []
        for start in range(0, len(requests), size):
            batch = requests[start : start + size]
            for request, sample in zip(batch, sampler.sample(batch), strict=True):
                trajectories.append(Trajectory.starting(request.context))
                trajectories[-1].add_sampled(sample.ids, sample.logprobs)
                replies.append(student.opening + student.format.decode(sample.ids[:-1]) if sample.stopped else None)
                on_sampled()
        scores = self._asking.each(lambda pair: self._score(*pair), list(zip(asked, replies, strict=True)))
        return list(zip(trajectories, scores, strict=True))

    def _prompt(self, query: Query) -> tuple[int, ...]:
        return tuple(self._job.student.format.conversation(query.messages).ids)


def _figures(scores: Sequence[Score | None]) -> dict[str, float]:
    scored = list(filter(None, scores))
    figures = {"reward": fmean(s.reward for s in scored), "exact_match": fmean(s.exact for s in scored)}
    if rubrics := [score.rubric for score in scored if score.rubric is not None]:
        invalid = sum(score.invalid_verdict for score in scored)
        figures |= {"rubric": fmean(rubrics), "invalid_verdicts": invalid, "judge_outages": len(scores) - len(scored)}
    return figures
