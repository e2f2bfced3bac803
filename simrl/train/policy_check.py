"""Whether a pretrained policy suits a run, told without loading its weights."""

from simrl.learn.start import Start
from simrl.train.plan import Plan


def longest_prompt(plan: Plan, start: Start) -> int:
    """In tokens. Raises `InputError` if one does not fit."""
    tasks = [task for part in plan.mixture.evaluated.values() for task in part.tasks.evaluation]
    return max(map(start.prompt_tokens, tasks + [group.task for group in plan.groups(step=1)]))


def missing_libraries(plan: Plan, start: Start | None = None) -> list[str]:
    """What verl would need and this machine lacks. Raises `InputError` if verl's config does not suit the policy."""
    spec = plan.config.learner_spec
    if spec.learner.kind != "verl":
        return []
    from simrl.learn.verl import architecture
    from simrl.learn.verl.config import config_for_model, trainer_config

    if start is None:
        return architecture.missing_libraries(trainer_config(spec, "", spec.policy.context))
    return architecture.missing_libraries(config_for_model(spec, start, start.limits.context), start.config)
