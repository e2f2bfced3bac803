"""The settings that make a run what it is. Each says on its own field how much of a run it affects."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from simrl.core.validation import Affects, Model
from simrl.learn.settings import flattened
from simrl.learn.verl.operational import is_operational

SHARED = "shared"
"""Marks a field that the variants of an experiment may not change: what makes them comparable, or tells arms apart."""


def settings_of(model: Model, apart_from: Container[Affects] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key, those that bear on the result.

    A setting added after the first release needs a default in its model that keeps the old behaviour.
    It is left out while it has that value, so that older runs keep their identity and their folder's name.
    """
    for name, value in model.model_dump(mode="json", exclude_defaults=True).items():
        marks = [mark for mark in type(model).model_fields[name].metadata if isinstance(mark, Affects)]
        if any(mark is Affects.NOTHING or mark in apart_from for mark in marks):
            continue
        if isinstance(part := getattr(model, name), Model):
            yield from settings_of(part, apart_from, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def shared_settings(model: Model, changes: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The dotted keys among these changes to `model` that are marked `SHARED`."""
    fields = type(model).model_fields
    for name in (name for name in changes if name in fields):
        part, change = getattr(model, name), changes[name]
        if SHARED in fields[name].metadata:
            yield from (key for key, _ in flattened({prefix + name: change}))
        elif isinstance(part, Model) and isinstance(change, Mapping):
            yield from shared_settings(part, change, f"{prefix}{name}.")


def stored_identity(facts: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 left some of verl's options, such as `kv_cache_dtype`, out of it. The stored config has them."""
    if "start" not in facts or "config" not in facts:
        return dict(facts["identity"])
    options = flattened(facts["config"]["learner"].get("verl", {}))
    return {**facts["identity"], "learner.verl": {key: value for key, value in options if not is_operational(key)}}
