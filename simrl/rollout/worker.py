"""An actor of the simulator pool. It lends an environment to a remote environment for the length of one episode."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import ray

from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.envs.remembering import Remembering
from simrl.models.chat import ModelSettings
from simrl.rollout.concurrent import SimulatorLost
from simrl.rollout.launch import Launched, Replicas
from simrl.rollout.requests import AbandonRequest, Addressed, GradeRequest, Refusal, Request, ResetRequest
from simrl.scenario.time_limit import end_process_when_stuck

_HEARTBEAT_S = 1
MOST_IDLE = 32
"""How many idle environments of other scenarios a worker keeps when it has to build one more."""


@dataclass(frozen=True)
class Client:
    """A process that uses the pool. Ray's objects die with the process that made them, so one tells if it is alive."""

    heartbeat: "ray.ObjectRef[None]"

    async def is_dead(self) -> bool:
        try:
            await self.heartbeat
        except ray.exceptions.ObjectLostError:
            return True
        return False


@dataclass
class _Served:
    """One scenario, as this worker serves it."""

    spec: EnvironmentSpec
    replicas: dict[str, Replicas]
    """Of its launched models, by the spec's field."""
    room: asyncio.Semaphore | None

    @property
    def is_full(self) -> bool:
        return self.room is not None and self.room.locked()

    def current_spec(self) -> EnvironmentSpec:
        """A new one once a launched model has moved to another URL."""
        for field, replicas in self.replicas.items():
            replicas.glance()
            if getattr(self.spec, field) is not replicas.settings:
                self.spec = replace(self.spec, **{field: replicas.settings})  # type: ignore[arg-type]
        return self.spec


@dataclass(eq=False)
class _Lease:
    """Room for one episode. Its environment is built at the first reset, and serves the next episode too."""

    served: _Served
    built: tuple[EnvironmentSpec, Environment] | None = None
    client: Client | None = None


class EnvironmentWorker:
    def __init__(self, specs: Mapping[str, EnvironmentSpec], capacities: Mapping[str, int]) -> None:
        """Both are by scenario. `capacities` has this worker's share of each that limits how many episodes run."""
        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            end_process_when_stuck()
        self._replicas: dict[tuple[str, ...], Replicas] = {}
        self._specs = specs
        self._rooms = {scenario: asyncio.Semaphore(capacity) for scenario, capacity in capacities.items()}
        self._served = WeakValueDictionary[str, _Served]()
        """Only while a lease holds it, so that a run on thousands of scenarios keeps few of them here."""
        self._idle: list[_Lease] = []
        """The longest idle comes first."""
        self._lent: dict[str, _Lease] = {}
        self._working: dict[str, asyncio.Task[Any]] = {}
        self._abandoned: set[str] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._watching: asyncio.Task[None] | None = None

    async def serve(self, requests: Sequence[Addressed], client: Client | None) -> list[object]:
        """For each request its reply, a `Refusal`, or an exception. Raised, one would fail the rest of its batch."""
        alone = len(requests) == 1
        return await asyncio.gather(*(self._serve(*request, client, may_wait=alone) for request in requests))

    async def close(self) -> None:
        await asyncio.gather(*map(self._interrupt, list(self._working)))
        leases, self._idle, self._lent = [*self._idle, *self._lent.values()], [], {}
        await asyncio.gather(*map(self._close_environment, leases), *self._closing)

    def _to_serve(self, scenario: str) -> _Served | None:
        if (served := self._served.get(scenario)) or not (spec := self._specs.get(scenario)):
            return served
        models: dict[str, ModelSettings | None] = {
            "world_model": spec.world_model,
            "judge": spec.judge,
            "user_model": spec.user_model,
        }
        replicas = {
            field: self._replicas.setdefault(model.urls, Replicas(model))
            for field, model in models.items()
            if isinstance(model, Launched)
        }
        self._served[scenario] = served = _Served(spec, replicas, self._rooms.get(scenario))
        return served

    async def _serve(self, name: str, request: Request[object], client: Client | None, *, may_wait: bool) -> object:
        await self._interrupt(name)
        if isinstance(request, AbandonRequest):
            self._abandoned.add(name)
            self._take_back(name)
            return None
        if name in self._abandoned:  # Ray does not keep the order of an async actor's calls.
            return SimulatorLost("the episode was given up")
        wanted = None
        if name not in self._lent:
            if not isinstance(request, ResetRequest):
                return SimulatorLost("a simulator actor restarted in the middle of an episode")
            if (wanted := self._to_serve(request.scenario)) is None:
                return RunFailure(f"task {request.task.id!r}: the simulator pool has no scenario {request.scenario!r}")
            if wanted.is_full and not may_wait:
                return Refusal.FULL
        self._working[name] = asyncio.current_task()  # type: ignore[assignment]
        try:
            if wanted:
                await self._lend(name, wanted, client)
            reply = await self._answer(self._lent[name], request)
        except asyncio.CancelledError:
            return SimulatorLost("the episode was given up")
        finally:
            del self._working[name]
        if isinstance(request, GradeRequest) or isinstance(reply, Exception):
            self._take_back(name)
        return reply

    async def _answer(self, lease: _Lease, request: Request[object]) -> object:
        served = lease.served
        if isinstance(request, ResetRequest) and lease.built and lease.built[0] is not served.current_spec():
            await self._close_environment(lease)
        if lease.built is None:
            spec = served.current_spec()
            lease.built = spec, Remembering(spec.build()) if spec.is_exact else spec.build()
        spec, environment = lease.built
        try:
            return await request.apply(environment)
        except EnvironmentFailure as failure:
            outages = [await replicas.waited_out_an_outage() for replicas in served.replicas.values()]
            if any(outages) or spec is not served.current_spec():
                return SimulatorLost(f"a model's replicas were down: {failure}")
            return failure

    async def _interrupt(self, name: str) -> None:
        """A remote environment asks one thing at a time, so it has given up on what is still being done for it."""
        while work := self._working.get(name):
            work.cancel()
            await asyncio.wait([work])

    async def _lend(self, name: str, served: _Served, client: Client | None) -> None:
        if served.room:
            self._watching = self._watching or asyncio.create_task(self._take_back_from_the_dead())
            await served.room.acquire()
        idle = next((lease for lease in reversed(self._idle) if lease.served is served), None)
        self._lent[name] = idle or _Lease(served)
        self._lent[name].client = client
        if idle:
            self._idle.remove(idle)
        elif len(self._idle) > MOST_IDLE:
            await self._close_environment(self._idle.pop(0))

    def _take_back(self, name: str) -> None:
        if lease := self._lent.pop(name, None):
            self._idle.append(lease)
            if lease.served.room:
                lease.served.room.release()

    async def _close_environment(self, lease: _Lease) -> None:
        """It finishes even if the episode that waits for it is interrupted, so that no server is left running."""
        if lease.built:
            closing, lease.built = asyncio.create_task(lease.built[1].close()), None
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            await asyncio.shield(closing)

    async def _take_back_from_the_dead(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            for client in {lease.client for lease in self._lent.values() if lease.client and lease.served.is_full}:
                if await client.is_dead():
                    for name in [name for name, lease in self._lent.items() if lease.client == client]:
                        await self._interrupt(name)
                        self._take_back(name)
