"""The tiny policy as a run sees it: what to refuse up front, and the job that makes its starting folder."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from simrl.core.episode import Episode
from simrl.core.errors import InputError
from simrl.envs.factory import EnvironmentSpec
from simrl.learn.settings import PolicySettings
from simrl.scenario.splits import TaskSource
from simrl.tiny.demonstrations import check_demonstrable, demonstrations
from simrl.tiny.world_model import FROM_WORLD_MODEL, TinyWorldModelSettings, tiny_size

Source = tuple[EnvironmentSpec, TaskSource]
"""One scenario of the run: the environment in which it is evaluated, and its tasks."""


@dataclass(frozen=True)
class TinyPolicy:
    """It loads no torch. Where `settings` name a pretrained model, only `check` has a use."""

    settings: PolicySettings
    world_model_path: str | None
    world_model: TinyWorldModelSettings | None

    @property
    def parent(self) -> Path | None:
        """The folder of the tiny model whose weights it takes over, if any."""
        start = self.settings.tiny.start
        start = self.world_model_path if start == FROM_WORLD_MODEL else start
        return Path(start).expanduser().resolve() if start else None

    def check(self, sources: Sequence[Source]) -> None:
        settings = self.settings
        if settings.model:
            if settings.tiny.start:
                raise InputError(
                    "policy.tiny.start is for the tiny policy; a pretrained one starts from policy.model=FOLDER"
                )
            return
        if settings.lora_rank:
            raise InputError("policy.lora_rank is for a pretrained model; set policy.model=<hub name or folder>")
        for spec, tasks in sources:
            check_demonstrable(spec.scenario, tasks.training("warm start", 0, 0, min(len(spec.scenario.tasks), 100)))
        if settings.tiny.start and (size := self._parent_size()) != (settings.tiny.layers, settings.tiny.width):
            raise InputError(
                "a policy has the size of the model that it starts from: "
                f"set policy.tiny.layers={size[0]} policy.tiny.width={size[1]}"
            )

    def warm_start(self, sources: Sequence[Source], seed: int, folder: Path) -> Callable[[], Iterator[int]]:
        """Play the demonstrations, and return the job that trains on them and saves the policy in `folder`.

        The job can be pickled, so that the learner's process runs it. It yields the number of steps done.
        """
        share = math.ceil(self.settings.tiny.episodes / len(sources))
        played = [
            asyncio.run(demonstrations(spec, tasks.training("warm start", seed, 0, share))) for spec, tasks in sources
        ]
        # A scenario with no twin has few episodes, which would be lost beside another's thousands.
        episodes = [episode for own in played for episode in islice(cycle(own), max(map(len, played)))]
        return partial(self._train, episodes, seed, folder)

    def _train(self, episodes: list[Episode], seed: int, folder: Path) -> Iterator[int]:
        from simrl.tiny.warm_start import warm_start

        tiny = self.settings.tiny.model_copy(update={"start": self.parent and str(self.parent)})
        yield from warm_start(episodes, tiny, self.settings.context, seed, folder)

    def _parent_size(self) -> tuple[int, int]:
        """Its layers and its width. The run's own world model may not be trained yet."""
        if (folder := self.parent) is None:
            raise InputError(f"policy.tiny.start={FROM_WORLD_MODEL} needs world_model=tiny or world_model.path=FOLDER")
        if self.settings.tiny.start == FROM_WORLD_MODEL and self.world_model:
            return self.world_model.layers, self.world_model.width
        return tiny_size(folder)
