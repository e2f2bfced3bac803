"""The benchmark's two steps that ask a model: what each reads, asks and adds to a record."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from simrl.core.draws import digest
from simrl.models.chat import ChatModel
from simrl.models.replies import UnusableAnswer
from simrl.scenario.schema import Domain
from simrl.scenario.wire import read_observation
from simrl.worldmodel.bench.judge import DIMENSIONS, Case, judge
from simrl.worldmodel.bench.judge_prompts import OWN_PROMPTS, read_prompts
from simrl.worldmodel.bench.records import Predicted, Record

R = TypeVar("R", bound=Record)

CUT_OFF = "cut_off"
"""The count of predictions that ran out of tokens."""


class Step(Protocol[R]):
    @property
    def shape(self) -> type[R]: ...

    file_name: ClassVar[str]
    on_failure: ClassVar[Mapping[str, Any]]
    """Every field that the step adds, as it stands in a failed result."""

    def prepare(self, domains: Collection[Domain]) -> dict[str, Any]:
        """Returns the settings of its own that a resumed command may not change."""

    async def __call__(self, model: ChatModel, record: R, meter: Counter[str]) -> dict[str, Any]: ...


class Infer:
    shape = Record
    file_name: ClassVar[str] = "predictions.jsonl"
    on_failure: ClassVar[Mapping[str, Any]] = {"gen": ""}

    def prepare(self, domains: Collection[Domain]) -> dict[str, Any]:
        return {}

    async def __call__(self, model: ChatModel, record: Record, meter: Counter[str]) -> dict[str, Any]:
        reply = await model.complete(record.messages(), key=record.key, meter=meter)
        # It is kept as it is. To ask again would give a model that rambles more chances than others have.
        meter[CUT_OFF] += reply.cut_off
        return {"gen": reply.text}


@dataclass
class Judge:
    tries: int
    prompts_folder: Path | None = None

    shape = Predicted
    file_name: ClassVar[str] = "judged.jsonl"
    on_failure: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys((*DIMENSIONS, "total_score"), 0),
        "failed": 1.0,
        "strengths": [],
        "weaknesses": [],
        "extracted_output": "",
        "judge_raw_output": "",
    }

    def prepare(self, domains: Collection[Domain]) -> dict[str, Any]:
        self._prompts = read_prompts(self.prompts_folder, domains) if self.prompts_folder else OWN_PROMPTS
        return {f"{domain}_prompt": digest(self._prompts[domain]) for domain in domains}

    async def __call__(self, model: ChatModel, record: Predicted, meter: Counter[str]) -> dict[str, Any]:
        if not record.gen:
            raise UnusableAnswer("there is no prediction to judge: gen is empty")
        turn, prediction = record.turn_idx - 1, _prediction(record.gen)
        case = Case(
            record.domain,
            record.history,
            record.current_prompt or record.prompt[turn],
            prediction,
            record.response[turn],
        )
        evaluation = await judge(model, case, key=record.key, prompts=self._prompts, tries=self.tries, meter=meter)
        return {
            **evaluation.scores,
            "total_score": evaluation.total / len(DIMENSIONS),
            "failed": 0.0,
            "strengths": evaluation.strengths,
            "weaknesses": evaluation.weaknesses,
            "extracted_output": prediction,
            "judge_raw_output": evaluation.reply,
        }


def _prediction(gen: str) -> str:
    """A reply that breaks off is judged on what it has. Left out as failed, it would raise the score."""
    for reply in (gen, f"{gen}</predicted_observation>"):
        if (observation := read_observation(reply)) is not None:
            return observation
    return "(the simulator wrote no observation)"
