from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from simrl import InputError
from simrl.core.episode import Episode
from simrl.learn.protocol import Group
from simrl.runs.folder import claim
from simrl.train.loop import take_steps
from simrl.train.plan import Plan
from tests.test_run import config


class Notes:
    """A learner that notes what it is asked, and whose environment is down the first time that it takes `outage`."""

    def __init__(self, outage):
        self.asked, self._submitted, self._outage = [], set(), outage

    def submit(self, pool, groups, spares):
        self._submitted.add(groups[0].step)
        self.asked.append(f"+{groups[0].step}")

    def step(self):
        self._submitted.remove(step := min(self._submitted))
        failure = "down" if step == self._outage and str(step) not in self.asked else None
        self.asked.append(str(step))
        return [Group((Episode("t", step, "", "done", (), failure=failure),))], {}

    def save(self, checkpoint):
        pass


@pytest.mark.parametrize(
    ("staleness", "outage", "asked"),
    [
        (0, None, "+1 1 +2 2 +3 3 +4 4"),
        (2, None, "+1 +2 +3 1 +4 2 3 4"),
        (1, 2, "+1 +2 1 +3 2 +2 2 +4 3 4"),
    ],
)
def test_rollouts_run_ahead_by_the_staleness_and_each_step_is_stored_once(tmp_path, staleness, outage, asked):
    plan, learner = Plan.of(config("scenario=mcp_perturb", "train.steps=4", "eval.tasks=1")), Notes(outage)
    ahead = plan.config.train.model_copy(update={"max_staleness": staleness})
    plan = Plan(plan.config.model_copy(update={"train": ahead}), plan.mixture)
    with claim(tmp_path, {}, 4) as folder:
        take_steps(plan, folder, learner, SimpleNamespace(), Mock(measure=lambda episodes, guides: {}))
        assert [(batch.step, len(batch.episodes)) for batch in folder.store.batches("train")] == [
            (step, 1) for step in (1, 2, 3, 4)
        ]
    assert " ".join(learner.asked) == asked


def test_the_local_learner_refuses_to_run_ahead():
    with pytest.raises(InputError, match=r"train\.max_staleness needs learner=verl"):
        Plan.of(config("scenario=mcp_perturb", "train.max_staleness=1"))


def test_a_preset_runs_ahead_unless_verl_filters_groups():
    preset, filtering = (
        ("scenario=mcp_perturb", "+preset=one_node"),
        "+learner.verl.algorithm.filter_groups.enable=true",
    )
    assert [config(*preset, *more).learner_spec.max_staleness for more in ((), (filtering,))] == [1, 0]
