"""Which tiny world model a run wants, and where it is kept. `simrl.tiny.world_model_training` trains it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from simrl.core.calls import json_or_text
from simrl.core.console import err
from simrl.core.draws import digest
from simrl.core.errors import InputError
from simrl.core.files import read_text
from simrl.core.validation import Model, Operational
from simrl.envs.factory import Kind
from simrl.learn.settings import PolicySettings
from simrl.scenario.compiler import compile_prompt
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import make_task
from simrl.tiny.recording import check_recordable
from simrl.worldmodel.stages.scenarios import Scenarios

FIDELITY = "fidelity.json"
FROM_WORLD_MODEL = "world_model"
"""As `policy.tiny.start`, it stands for the folder of the run's own world model."""
_RECIPE = 1
"""Raised when the same settings would train another model, so that no old one is taken for it."""
_INSTEAD = "train one on recorded traces with `simrl wm`, and name it in world_model.path"


class TinyWorldModelSettings(Model):
    layers: PositiveInt
    width: Annotated[PositiveInt, Field(multiple_of=8)]
    episodes: PositiveInt
    test_episodes: PositiveInt
    strays: Annotated[float, Field(ge=0, le=0.9)]
    steps: NonNegativeInt
    batch: PositiveInt
    lr: PositiveFloat
    seed: Annotated[NonNegativeInt, Field(lt=2**63)]
    cache: Operational[Path]


@dataclass(frozen=True)
class TinyWorldModel:
    scenarios: Scenarios
    settings: TinyWorldModelSettings
    show_state: bool
    learns_test_faults: bool

    @classmethod
    def wanted(
        cls,
        scenarios: Sequence[Scenario],
        settings: TinyWorldModelSettings | None,
        policy: PolicySettings,
        *,
        show_state: bool,
        training_kind: Kind,
        evaluation_kind: Kind,
    ) -> Self | None:
        """The tiny world model, where a run has a use for one. It may not be trained yet."""
        in_words = any(p.effect is None for scenario in scenarios for p in scenario.perturbations)
        if not (settings and (training_kind == "llm" or in_words or policy.tiny.start == FROM_WORLD_MODEL)):
            return None
        # Without a real system the world model also scores the policy, so it must learn the test perturbations too.
        return cls(Scenarios.of(scenarios), settings, show_state, evaluation_kind == "llm" or in_words)

    @property
    def scenario(self) -> Scenario:
        """The first that it learns."""
        return self.scenarios.trained[0]

    def conditions(self, scenario: Scenario) -> list[tuple[Perturbation, ...]]:
        """The perturbations that a scenario's episodes are recorded under, each set in turn."""
        perturbed = scenario.perturbations_for("perturbed")
        tested = [scenario.perturbations_for("heldout"), *((p,) for p in scenario.perturbations)]
        return [perturbed, perturbed, perturbed, (), *(tested if self.learns_test_faults else ())]

    def check(self) -> None:
        for scenario in self.scenarios.by_name.values():
            check_recordable(scenario, "the tiny world model", _INSTEAD)
            for worded in (p for condition in self.conditions(scenario) for p in condition if p.effect is None):
                cause = f"perturbation {worded.name!r} has only an instruction, which the tiny world model cannot read"
                raise InputError.at(worded.place(), f"{cause}; give it an effect")

    @cached_property
    def folder(self) -> Path:
        others = [each.fingerprint() for each in self.scenarios.by_name.values() if each is not self.scenario]
        key = digest(
            _RECIPE,
            self.scenario.fingerprint(),
            compile_prompt(self.scenario, make_task(self.scenario), show_state=self.show_state),
            self.settings.model_dump(exclude={"cache"}),
            [[perturbation.name for perturbation in condition] for condition in self.conditions(self.scenario)],
            *others,
        )
        return (self.settings.cache / f"tiny-{key[:10]}").resolve()

    @property
    def is_trained(self) -> bool:
        return (self.folder / FIDELITY).is_file()

    def provide(self) -> dict[str, Any]:
        """Train it unless `folder` holds it already, and return its fidelity on held-out episodes."""
        err.print(f"World model: {self.folder}", soft_wrap=True)
        if not self.is_trained:
            from simrl.tiny.world_model_training import provide  # It loads torch.

            provide(self)
        return self.fidelity()

    def fidelity(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / FIDELITY).read_text()))


def tiny_size(folder: Path) -> tuple[int, int]:
    """The layers and the width of the tiny model in a folder."""
    config = json_or_text(read_text(folder / "config.json"))
    if not isinstance(config, dict) or config.get("model_type") != "qwen3" or config.get("num_attention_heads") != 4:
        raise InputError(f"{folder} holds no tiny model; a pretrained policy starts from it with policy.model={folder}")
    return config["num_hidden_layers"], config["hidden_size"]
