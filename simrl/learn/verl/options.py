"""Composing one of verl's configs from its own files and layers of options."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf, open_dict

from simrl.core.errors import InputError, suggest
from simrl.learn.settings import flattened

_CPU_ENV = {
    "VERL_PLATFORM": "cpu",
    "VERL_ENGINE_DEVICE": "cuda",  # The name under which verl files its FSDP engine.
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
_MODULES = "VERL_USE_EXTERNAL_MODULES"
_QUIET_ENV = {
    "VERL_LOGGING_LEVEL": "ERROR",
    "TQ_LOGGING_LEVEL": "ERROR",
    "PYTHONWARNINGS": "ignore",
    "TQDM_DISABLE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}


def process_environment(*, on_cpu: bool) -> dict[str, str]:
    """What a process needs before it imports verl. What the user has set stays."""
    modules = [f"{__package__}.beside_trl", f"{__package__}.cpu" if on_cpu else None, os.environ.get(_MODULES)]
    defaults = _QUIET_ENV | (_CPU_ENV if on_cpu else {})
    given = {name: os.environ.get(name, default) for name, default in defaults.items()}
    return given | {_MODULES: ",".join(filter(None, modules))}


def compose_verl(name: str, ours: Mapping[str, Any], theirs: Mapping[str, Any], label: str) -> DictConfig:
    """verl's config `name`, under our options and then the user's, before whose keys errors put `label`.

    Keys may be dotted or nested. A key of the user's that names one of verl's config groups picks from it.
    """
    spec = find_spec("verl")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / "trainer" / "config"
    given = dict(flattened(theirs))
    groups = [f"{key}={given.pop(key)}" for key in list(given) if "." not in key and (folder / key).is_dir()]
    # A run is a Hydra application itself, and Hydra composes from one folder at a time.
    running = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(folder), version_base="1.3"):
            config = compose(name, groups)
    except HydraException as error:
        raise InputError(f"{label[:-1]}: " + str(error).partition("\nConfig search path")[0].strip()) from None
    finally:
        GlobalHydra.instance().hydra = running
    if unknown := [f"{label}{cause}" for key in given if (cause := _unknown(config, key))]:
        raise InputError(*unknown)
    with open_dict(config):
        for key, value in flattened(ours):
            OmegaConf.update(config, key, value.replace("${", "\\${") if isinstance(value, str) else value)
        for key, value in given.items():
            OmegaConf.update(config, key, value)
    return config


@contextmanager
def verl_logger(
    config: DictConfig, logger: Any, project_name: str, experiment_name: str
) -> Iterator[Callable[[Mapping[str, float], int], None]]:
    """What sends a step's metrics to the services that verl's `trainer.logger` names."""
    from verl.utils.tracking import Tracking

    tracking = Tracking(project_name, experiment_name, logger, OmegaConf.to_container(config))
    try:
        yield tracking.log
    finally:
        tracking.finish()


def _unknown(config: DictConfig, key: str) -> str | None:
    """verl's files leave out some fields of the classes that they describe, and an empty mapping takes any key."""
    node: Any = config
    parts = key.split(".")
    for depth, part in enumerate(parts):
        if not isinstance(node, DictConfig) or not node:
            return None
        if part not in node.keys():  # noqa: SIM118, since `in` overlooks a key that awaits its value.
            described = get_class(node._target_) if "_target_" in node else None
            fields = [field.name for field in dataclasses.fields(described)] if described else []
            known = {*fields, *map(str, node)} - {"_target_"}
            if part in known or parts[depth - 1] in ("runtime_env", "ray_init"):
                return None
            return f"{'.'.join(parts[: depth + 1])}: verl has no such option{suggest(part, known)}"
        node = node._get_node(part)
    return None
