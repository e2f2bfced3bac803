"""Environment specs as they are sent to a worker, which may be asked for only a few of a run's thousands."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ray import cloudpickle

from simrl.envs.factory import EnvironmentSpec

_REST_BYTES = 500
"""About what a spec takes without its scenario."""


class PackedSpecs(Mapping[str, EnvironmentSpec]):
    """By scenario. Each scenario is kept compressed, and unpacked when asked for."""

    def __init__(self, specs: Iterable[EnvironmentSpec]) -> None:
        # The rest stays as it is: a launched model's settings hold actor handles, which Ray must see to count them.
        self._packed = {
            spec.scenario.name: (zlib.compress(cloudpickle.dumps(spec.scenario), 1), replace(spec, scenario=None))  # type: ignore[arg-type]
            for spec in specs
        }

    @property
    def is_too_large_to_inline(self) -> bool:
        """Ray would pass it through its object store, or nearly."""
        limit = int(os.environ.get("RAY_max_direct_call_object_size", 100 * 2**10))  # noqa: SIM112 (Ray's name)
        return sum(len(packed) + _REST_BYTES for packed, _ in self._packed.values()) > 0.9 * limit

    def __getitem__(self, scenario: str) -> EnvironmentSpec:
        packed, rest = self._packed[scenario]
        return replace(rest, scenario=cloudpickle.loads(zlib.decompress(packed)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)
