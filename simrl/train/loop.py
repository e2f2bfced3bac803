"""The training loop."""

from simrl.learn.protocol import Learner
from simrl.rollout.pool import SimulatorPool
from simrl.runs.folder import RunFolder
from simrl.runs.store import Batch
from simrl.train.curriculum import Curriculum
from simrl.train.monitor import Monitor
from simrl.train.plan import Plan


def take_steps(plan: Plan, folder: RunFolder, learner: Learner, pool: SimulatorPool, monitor: Monitor) -> None:
    """From the last checkpoint to `train.steps`."""
    settings = plan.config.train
    if done := folder.resume_step():
        learner.restore(folder.checkpoint(done))
    folder.store.rewind(done)
    monitor.begin_training(done)
    curriculum = Curriculum(plan)
    for batch in folder.store.batches("train") if settings.curriculum else ():
        curriculum.observe(batch.step, batch.episodes)

    step, under_way = done + 1, set[int]()
    while step <= settings.steps:
        monitor.check_budgets()
        for ahead in range(step, min(step + plan.config.max_staleness, settings.steps) + 1):
            if ahead not in under_way:  # Roll out a group of episodes for each of its tasks.
                learner.submit(pool, curriculum.groups(ahead), plan.spare_groups(ahead))
                under_way.add(ahead)
        groups, metrics = learner.step()  # Update the policy from the groups of `step`.
        under_way.remove(step)

        episodes = [episode for group in groups for episode in group.episodes]
        guides = [group.guide for group in groups if group.guide]
        metrics |= monitor.measure(episodes, guides)
        if all(episode.failure for episode in (*episodes, *guides)):
            continue  # There was no update, and an outage must not use up the run's steps.
        metrics |= curriculum.observe(step, episodes)
        folder.store.add(Batch("guide", step, plan.training_kind, plan.training_condition, guides))
        folder.store.add(Batch("train", step, plan.training_kind, plan.training_condition, episodes), metrics)
        # Not after a bad step, so that a run that bad steps stop takes them again.
        if (step % settings.checkpoint_every == 0 and not monitor.bad_steps) or step == settings.steps:
            learner.save(folder.checkpoint(step))
            folder.keep_checkpoints(settings.keep_checkpoints)
        monitor.report(step, metrics, episodes)
        step += 1
