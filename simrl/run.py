"""`python -m simrl.run +scenario=NAME`: the Hydra entry point."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simrl.core.console import err, exit_on_error, out
from simrl.core.errors import InputError
from simrl.core.files import BUNDLED
from simrl.core.validation import validate
from simrl.learn.config import RunConfig
from simrl.learn.plan import Plan
from simrl.rollout.cluster import ray_cluster
from simrl.runs.folder import RunFolder, claim
from simrl.runs.summary import closing_notes, closing_table
from simrl.runs.tracking import check_login


def run(config: RunConfig) -> None:
    check_login(config.wandb)
    first = Plan.of(config)
    plans = _plans(first)
    if first.scenario.real and first.evaluation_kind != "real":
        err.print(
            "Warning: scoring in simulation only, since the real server cannot be reset or read back.", style="yellow"
        )
    with ExitStack() as stack:
        folders = [
            stack.enter_context(claim(path, plan.identity(), config.train.steps)) for path, plan in plans.items()
        ]
        starts: dict[int, RunFolder] = {}
        for folder, (path, plan) in zip(folders, plans.items(), strict=True):
            err.print(f"Run folder: {path}", soft_wrap=True)
            if summary := folder.finished(config.train.steps):
                folder.finish(summary)
            else:
                stack.enter_context(ray_cluster(config.ray))
                from simrl.learn.training import train  # It loads Ray, which a refused or finished run does not need.

                summary = train(plan, folder, starts.get(plan.config.seed))
            starts.setdefault(plan.config.seed, folder)
            out.print(closing_table(summary))
            out.print(*closing_notes(summary), f"The policy is in {path / 'policy'}.\n", sep="\n", soft_wrap=True)
    if config.experiment:
        from simrl.runs.comparison_output import print_comparison

        print_comparison(plans)


def _plans(plan: Plan) -> dict[Path, Plan]:
    """By folder: the one run, or each seed and arm of an experiment."""
    config = plan.config
    if config.experiment is None:
        return {plan.folder(config.arm, config.seed): plan}
    plans = {
        plan.folder("experiment") / f"{arm}-{seed}": replace(
            plan, config=config.model_copy(update={"arm": arm, "seed": seed})
        )
        for seed in config.experiment.seeds
        for arm in config.experiment.arms
    }
    for variant in plans.values():
        variant.check()
    return plans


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
            raise InputError(str(error).partition("\nConfig search path")[0].strip()) from None


if __name__ == "__main__":
    main()
