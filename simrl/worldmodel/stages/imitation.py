"""CPT and SFT. Both lower the next-token loss of examples, and differ in what the examples are."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from simrl.core.calls import to_json
from simrl.core.console import progress_bars
from simrl.core.errors import InputError, RunFailure
from simrl.core.files import write_text
from simrl.learn.actor import Remote, supervised_actor
from simrl.learn.supervised import SupervisedSettings, fine_tune, make_room_for_replies, mean_loss
from simrl.models.chat import ChatModel
from simrl.models.chat_format import ChatFormat
from simrl.models.local.policy import save_generation_config
from simrl.models.sampling import Trajectory
from simrl.scenario import wire
from simrl.worldmodel.stages.data import Passes, Query
from simrl.worldmodel.stages.documents import document_examples
from simrl.worldmodel.stages.endpoints import Endpoints
from simrl.worldmodel.stages.masking import carries_loss, kind_of
from simrl.worldmodel.stages.rejection import Choice, choose
from simrl.worldmodel.stages.reward import RULE_ALONE, Scorer
from simrl.worldmodel.stages.settings import SftSettings, StageName
from simrl.worldmodel.stages.stage import Job, Measurement, Metrics
from simrl.worldmodel.stages.verl_config import supervised_job
from simrl.worldmodel.stages.verl_training import train_with_verl
from simrl.worldmodel.transcripts import Transcript

if TYPE_CHECKING:
    from simrl.learn.verl.supervised import SupervisedTrainer

_TINY_STEPS = {"cpt": 2000, "sft": 200}
_DOCUMENT_TOKENS = 2048


class Imitation:
    objective: Literal["loss", "reward"] = "loss"

    def __init__(
        self,
        name: StageName,
        job: Job,
        train: Sequence[Trajectory],
        test: Sequence[Trajectory],
        prose: Sequence[Trajectory] = (),
    ) -> None:
        """`prose` is trained on too, and holds no replies."""
        self.name = name
        self._job, self._replies = job, train
        self.examples = train = [*train, *prose]
        self.tests = {"loss": test}
        """The examples of each measure."""
        self._order = Passes(train, "order", job.settings.seed)
        self._steps = job.steps(len(train), _TINY_STEPS[name])
        # Muon takes a higher rate, and only the local learner has it.
        self._by_muon = job.trainee.is_new and job.settings.learner == "local"
        default = 1e-2 if self._by_muon else 2e-3 if job.trainee.is_tiny else 1e-4 if job.settings.lora_rank else 1e-5
        self._lr = job.settings.lr or default
        self.verl = supervised_job(job, train, self._steps, self._lr) if job.settings.learner == "verl" else None
        self.settings: dict[str, Any] = {"steps": self._steps, "lr": self._lr}
        self.data: dict[str, Any] = {"train_examples": len(train), "test_examples": len(test)}
        self.notes: list[str] = []

    def measure(self, model: Any) -> Measurement:
        size = self._job.settings.micro_batch_tokens
        return Measurement({name: mean_loss(model, test, size) for name, test in self.tests.items() if test})

    def train(self, folder: Path) -> None:
        job, generation = self._job, copy(self._job.trainee.start.generation_config)
        if self.verl:
            actor = supervised_actor(job.settings.as_learner(), self.verl.config, self.verl.folder)
            train_with_verl(job, self.verl, actor, self._verl_step, "train/loss", folder)
        else:
            self._train_here(folder)
        make_room_for_replies(generation, self._replies)
        save_generation_config(generation, folder)

    def _train_here(self, folder: Path) -> None:
        job, trainee = self._job, self._job.trainee
        shared = job.settings.model_dump(include={"batch", "seed", "micro_batch_tokens", "lora_rank", "dtype"})
        settings = SupervisedSettings(
            self._steps, lr=self._lr, optimizer="muon" if self._by_muon else "adamw", device=trainee.device, **shared
        )
        losses = fine_tune(trainee.start, self.examples, settings, folder)
        job.follow(({"loss": loss} for loss in losses), self._steps, "loss")

    def _verl_step(self, remote: Remote["SupervisedTrainer"], step: int) -> Metrics:
        batch = self._order.batch(step, self._job.settings.batch)
        return remote.apply(lambda trainer: trainer.step(batch))


def cpt(job: Job, *, masking: bool, documents: Sequence[str] = ()) -> Imitation:
    """On whole trajectories, with no reasoning, and on plain documents."""
    conversations = ChatFormat(job.trainee.tokenizer, {"enable_thinking": False})
    closing = "</think>\n\n" if conversations.opens_thought else ""

    def example(transcript: Transcript, counts: Counter[str], *, tested: bool = False) -> Trajectory | None:
        """Up to the last turn that carries loss and fits."""
        trajectory, learned = transcript.trajectory, []
        for number, turn in enumerate(transcript.turns):
            kind = kind_of(wire.action(transcript.domain, turn.call), turn.observation.text)
            counts[kind] += 1
            if tested and job.data.is_seen(transcript.messages(number + 1)[:-1]):
                continue
            if not masking or carries_loss(kind, trajectory, number):
                learned.append(number)
            else:
                counts["masked"] += 1
        for last in reversed(learned):
            *messages, reply = transcript.messages(last + 1)
            tokens = conversations.example([*messages, {**reply, "content": closing + reply["content"]}], learned)
            if len(tokens.ids) <= job.trainee.context:
                return tokens
            counts["too_long"] += 1
        return None

    counts: Counter[str] = Counter()
    test_counts: Counter[str] = Counter()
    train = list(filter(None, (example(transcript, counts) for transcript in job.data.train)))
    test = list(
        islice(filter(None, (example(t, test_counts, tested=True) for t in job.data.test)), job.settings.test_size)
    )
    if empty := job.empty_split(train, test):
        if (test_counts if train else counts)["too_long"]:
            raise job.too_long(empty)
        raise InputError(f"every turn of the {empty} split is masked or seen; record more, or give --no-masking")
    length = min(job.trainee.context, _DOCUMENT_TOKENS)
    prose, test_prose = document_examples(documents, job.trainee.tokenizer, length, job.data.rule.share)
    stage = Imitation("cpt", job, train, test, prose)
    unseen = filter(None, (example(transcript, Counter()) for transcript in job.data.unseen))
    stage.tests["unseen_loss"] = list(islice(unseen, job.settings.test_size))
    stage.tests["document_loss"] = test_prose[: job.settings.test_size]
    if documents:
        sizes = [sum(sum(each.mask) for each in side) for side in (prose, train)]
        stage.data |= {"documents": len(documents), "document_tokens": sizes[0]}
        stage.notes.append(
            f"The {len(documents):,} documents give {sizes[0] / sum(sizes):.0%} of the tokens with loss."
        )
    masked, too_long = counts.pop("masked", 0), counts.pop("too_long", 0)
    stage.settings["masking"] = masking
    stage.data |= {"turns": dict(counts.most_common()), "masked_turns": masked, "turns_past_context": too_long}
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    stage.notes.append(f"Of {counts.total():,} training turns ({kinds}), {masked:,} are masked.")
    if too_long:
        stage.notes.append(f"Left out: {too_long:,} turns past the context of {job.trainee.context:,} tokens.")
    return stage


def sft(job: Job, asking: Endpoints, reasoner: ChatModel, score: Scorer, own: SftSettings) -> Imitation:
    """On single turns, with the reasoning of a reasoner. The test split's goes through the same selection."""
    trainee = job.trainee

    def example(query: Query, reply: str) -> Trajectory:
        turns = len(query.messages) // 2
        return trainee.format.example([*query.messages, {"role": "assistant", "content": reply}], {turns - 1})

    def fits(query: Query) -> bool:
        return len(example(query, query.reply).ids) < trainee.context

    def examples(choices: Sequence[Choice | None], counts: Counter[str]) -> list[Trajectory]:
        kept = []
        for choice in choices:
            outcome: str = choice.verdict if choice else "no_reply"
            if choice and outcome == "kept":
                tokens = example(choice.query, _with_reasoning(choice, opened=bool(trainee.opening)))
                if len(tokens.ids) <= trainee.context:
                    kept.append(tokens)
                else:
                    outcome = "past_context"
            counts[outcome] += 1
        return kept

    asked = job.queries(own.turns, fits)
    names = {"reasoner": asking.name(reasoner), "judge": score.model and asking.name(score.model)}
    chooser = partial(choose, reasoner=reasoner, score=score, samples=own.samples, threshold=own.threshold)
    with progress_bars() as bars:
        bar = bars.add_task("sampling the reasoner", total=sum(map(len, asked)))
        chosen = [asking.each(chooser, side, lambda: bars.advance(bar)) for side in asked]
    _keep_for_reading(chosen, job.settings.work / "reasoning.jsonl")
    counts: Counter[str] = Counter()
    train, test = (examples(side, counts) for side in chosen)
    outcomes = ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in counts.most_common())
    notes = [f"Of {counts.total():,} turns put to the reasoner: {outcomes}.", *([] if score.model else [RULE_ALONE])]
    if empty := job.empty_split(train, test):
        raise RunFailure(
            f"No reasoning was kept for the {empty} split. {' '.join(notes)}\n"
            f"Read {job.settings.work / 'reasoning.jsonl'}; then raise --samples or --turns, or lower --threshold."
        )
    stage = Imitation("sft", job, train, test)
    stage.settings |= own.model_dump() | names
    stage.data |= {"turns": dict(counts.most_common()), "requests": asking.spent}
    stage.notes += notes
    return stage


def _with_reasoning(choice: Choice, *, opened: bool) -> str:
    opening = "" if opened else "<think>\n"
    return f"{opening}{choice.reasoning}\n</think>\n\n{wire.observation_message(choice.observation)}"


def _keep_for_reading(chosen: Sequence[Sequence[Choice | None]], path: Path) -> None:
    records = (
        {"split": split, "trajectory": choice.query.trajectory, "turn": choice.query.messages[-1]["content"]}
        | {"verdict": choice.verdict, "score": choice.score, "reasoning": choice.reasoning}
        | {"observation": choice.observation, "truth": wire.read_observation(choice.query.reply)}
        for split, choices in zip(("train", "test"), chosen, strict=True)
        for choice in filter(None, choices)
    )
    write_text(path, "".join(f"{to_json(record)}\n" for record in records))
