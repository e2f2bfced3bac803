"""A Ray actor's handle with types, so that mypy checks each call across the boundary."""

from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import ray

from simrl.core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


@dataclass(frozen=True)
class Pending(Generic[R]):
    """A call under way. Await it, or block on `result`."""

    reference: Any

    def result(self) -> R:
        value: R = ray.get(self.reference)
        return value

    def __await__(self) -> Generator[Any, None, R]:
        value: R = yield from self.reference.__await__()
        return value


@dataclass(frozen=True)
class Actor(Generic[T]):
    handle: Any

    @staticmethod
    def start(kind: Callable[P, R], options: Mapping[str, Any], /, *args: P.args, **kwargs: P.kwargs) -> "Actor[R]":
        """An instance of the class `kind` in a process of its own. `options` are Ray's."""
        return Actor(ray.remote(**options)(kind).remote(*args, **kwargs))

    @overload
    def call(
        self, method: Callable[Concatenate[T, P], Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[R]: ...

    @overload
    def call(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Pending[R]: ...

    def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """As in `actor.call(Worker.serve, requests)`."""
        return Pending(getattr(self.handle, method.__name__).remote(*args, **kwargs))

    def stream(
        self, method: Callable[Concatenate[T, P], Iterator[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[Pending[R]]:
        """What a generator method yields, as it does."""
        return map(Pending, getattr(self.handle, method.__name__).remote(*args, **kwargs))


def on_node(node_id: str, *, soft: bool = False) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=soft)


def check_shared(path: Path, resource: str, why: str, labels: Mapping[str, str] | None = None) -> None:
    """Refuse a path that some node with this resource and these labels cannot see."""
    here = ray.get_runtime_context().get_node_id()
    for node in ray.nodes():
        matches = node["Resources"].get(resource) and (labels or {}).items() <= node["Labels"].items()
        if node["Alive"] and node["NodeID"] != here and matches:
            exists = ray.remote(num_cpus=0, scheduling_strategy=on_node(node["NodeID"]))(lambda: path.exists())
            if not ray.get(exists.remote()):
                address = node["NodeManagerAddress"]
                raise InputError(f"the node {address} cannot see {path}, {why}; put it on storage that the nodes share")
