"""`python -m simrl.run +scenario=NAME`: the Hydra entry point."""

import os
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simrl.core.console import err, exit_on_error, out
from simrl.core.errors import InputError
from simrl.core.files import BUNDLED
from simrl.core.validation import validate
from simrl.rollout.cluster import ray_cluster
from simrl.runs.folder import RunFolder, claim, has_begun
from simrl.runs.store import RunStore
from simrl.runs.summary import closing_notes, closing_table
from simrl.runs.tracking import check_login
from simrl.train.config import RunConfig
from simrl.train.identity import stored_identity
from simrl.train.notes import print_notes
from simrl.train.placement import private_resources
from simrl.train.plan import Plan

_USAGE = "Settings are given as +scenario=NAME_OR_PATH KEY=VALUE ...; --help lists them."


def run(config: RunConfig) -> None:
    check_login(config.wandb)
    plans = _synchronous_plans(config) or _plans(config)
    first = next(iter(plans.values()))
    # A run that has begun goes on, even where a later release would refuse its scenario.
    print_notes(first, audit=config.dry_run or not any(map(has_begun, plans)))
    if config.dry_run:
        from simrl.train.dry_run import dry_run

        with TemporaryDirectory() as scratch:
            dry_run(first.with_generated(Path(scratch)))
        return
    with ExitStack() as stack:
        folders = [
            stack.enter_context(claim(path, plan.identity(), config.train.steps, stored_identity))
            for path, plan in plans.items()
        ]
        done: list[tuple[Plan, RunFolder]] = []
        for folder, (path, plan) in zip(folders, plans.items(), strict=True):
            err.print(f"Run folder: {path}", soft_wrap=True)
            if not (summary := folder.finished(config.train.steps)):
                folder.store.put_facts(about=_prepared(plan))
                stack.enter_context(ray_cluster(config.ray, **private_resources(plan)))
                from simrl.train.driver import train  # It loads Ray, which a refused or finished run does not need.

                summary = train(plan, folder, next((other for other in done if plan.starts_like(other[0])), None))
            summary |= folder.store.facts().get("about", {})
            folder.finish(summary)
            done.append((plan, folder))
            out.print(closing_table(summary))
            out.print(*closing_notes(summary), f"The policy is in {path / 'policy'}.\n", sep="\n", soft_wrap=True)
    if config.experiment:
        from simrl.runs.comparison_output import print_comparison

        print_comparison(plans)


def _plans(config: RunConfig) -> dict[Path, Plan]:
    """By folder: the one run, or each seed, variant and arm of an experiment."""
    whole = Plan.of(config)
    if config.experiment is None:
        return {whole.folder(*filter(None, [config.variant]), config.arm, config.seed): whole}
    plans = {}
    for seed, variant, arm in product(config.experiment.seeds, config.variants(), config.experiment.arms):
        plan = replace(whole, config=variant.model_copy(update={"arm": arm, "seed": seed}))
        plan.check()
        plans[whole.folder("experiment") / "-".join(filter(None, [variant.variant, arm, str(seed)]))] = plan
    return plans


def _synchronous_plans(config: RunConfig) -> dict[Path, Plan]:
    """Those of a run that release 0.1 began, whose presets had no `max_staleness`. The same command resumes it."""
    if not config.train.max_staleness:
        return {}
    plans = _plans(config.model_copy(update={"train": config.train.model_copy(update={"max_staleness": 0})}))
    return plans if any(has_begun(path) and RunStore(path).began_in_format_1() for path in plans) else {}


def _prepared(plan: Plan) -> dict[str, Any]:
    """Train the tiny world model if the run lacks it, and return what the summary says beyond the training."""
    about: dict[str, Any] = {"variant": plan.config.variant} if plan.config.variant else {}
    if wanted := plan.tiny_world_model:
        about["fidelity"] = wanted.provide()
    return about


@hydra.main(version_base="1.3", config_path=str(BUNDLED / "conf"), config_name="config")
def _from_hydra(composed: DictConfig) -> None:
    with exit_on_error():
        if OmegaConf.is_missing(composed, "scenario"):
            if "experiment" not in composed:
                raise InputError("name a scenario: python -m simrl.run +scenario=NAME_OR_PATH")
            composed.scenario = composed.experiment.scenario
        run(validate(RunConfig, OmegaConf.to_container(composed, resolve=True)))


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Else Hydra reports a bad override itself, and exits with 1.
    with exit_on_error():
        try:
            _from_hydra()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(str(error).partition("\nConfig search path")[0].strip(), _USAGE) from None


if __name__ == "__main__":
    main()
