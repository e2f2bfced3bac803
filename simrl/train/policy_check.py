"""Whether a pretrained policy suits a run, told without loading its weights."""

from simrl.learn.start import Start
from simrl.train.plan import Plan


def longest_prompt(plan: Plan, start: Start) -> int:
    """In tokens. Raises `InputError` for what the learner would refuse of this policy."""
    config = plan.config
    if config.learner.kind == "verl":
        from simrl.learn.verl.config import check_heads, trainer_config

        check_heads(trainer_config(config.learner_spec, start.source, start.limits.context), start.config)
    tasks = [task for part in plan.mixture.parts.values() for task in part.tasks.evaluation]
    return max(map(start.prompt_tokens, tasks + [group.task for group in plan.groups(step=1)]))
