import asyncio
from collections import Counter
from dataclasses import replace
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock
from zipfile import ZipFile

import pytest

from simrl import EnvironmentSpec, make_task
from simrl.core.episode import Episode, Grade
from simrl.learn.protocol import Group
from simrl.rollout.episode import run_episode
from simrl.rollout.scripted import ScriptedAgent
from simrl.runs.folder import claim
from simrl.runs.store import RunStore
from simrl.train.aiming import aimed_task
from simrl.train.curriculum import Curriculum, Target, Variances, curriculum_summary
from simrl.train.loop import take_steps
from simrl.train.plan import Plan
from tests.test_run import config, summary_of

SCENARIO = """
tools:
  - {name: ping, parameters: {type: object, properties: {n: {type: integer}}}, sql: SELECT 1 AS pong}
  - {name: unused, sql: SELECT 2 AS pong}
vars: {n: {range: [1, 999]}}
holdout: 0.3
perturbations:
  - {name: hard, probability: 0.02, effect: {kind: error, message: busy}}
  - {name: harmless, probability: 0.5, effect: {kind: edit, append: hello}}
  - {name: hopeless, probability: 0.05, effect: {kind: error, message: gone}}
  - {name: large, when: ":n > 750", probability: 0.1, effect: {kind: edit, append: large}}
  - {name: unreachable, tools: [unused], effect: {kind: error, message: never}}
  - {name: held_out, split: test, effect: {kind: timeout}}
tasks: [{id: ping, prompt: "Ping {n}", checks: [{called: ping}], solution: [{name: ping, arguments: {n: "{n}"}}]}]
"""


@pytest.fixture
def plan(write):
    def make(*overrides, staleness=0, scenarios="a"):
        paths = ",".join(str(write(f"{name}.yaml", SCENARIO)) for name in scenarios)
        made = Plan.of(config(f"+scenario=[{paths}]", "eval.tasks=5", "train.curriculum=0.75", *overrides))
        train = made.config.train.model_copy(update={"max_staleness": staleness})
        return replace(made, config=made.config.model_copy(update={"train": train}))

    return make


def fired(plan, task):
    async def play():
        async with EnvironmentSpec(plan.mixture.parts[task.scenario].scenario).opened() as twin:
            return await run_episode(twin, ScriptedAgent(task.solution), task)

    return asyncio.run(play()).perturbations


class Learner:
    """It meets the twin's real faults. It gets past `hard` half of the time, until it has learned to."""

    def __init__(self, plan, learned_at=1000, outage=None):
        self._plan, self._learned_at, self._outage, self._submitted = plan, learned_at, outage, {}

    def submit(self, pool, groups, spares):
        self._submitted[groups[0].step] = groups

    def step(self):
        requests = self._submitted.pop(step := min(self._submitted))
        if step == self._outage:
            self._outage = None
            return [Group((Episode("ping", 0, "", "env_failure", (), failure="down"),))], {}
        return [Group.of(request, self._episodes(request), step - 1) for request in requests], {}

    def _episodes(self, request):
        task, rng = request.task, Random(request.id)
        met = fired(self._plan, task)
        chance = 0 if "hopeless" in met else 0.5 if "hard" in met and request.step < self._learned_at else 1
        for success in (rng.random() < chance for _ in range(request.size)):
            grade = Grade(float(success), success)
            yield Episode(task.id, task.seed, "", "done", (), grade=grade, perturbations=met, scenario=task.scenario)

    def save(self, checkpoint):
        checkpoint.parent.mkdir(exist_ok=True)
        ZipFile(checkpoint, "w").close()

    def restore(self, checkpoint):
        pass


def train(plan, path, **learner):
    with claim(path, {}, plan.config.train.steps) as folder:
        monitor = Mock(measure=lambda episodes, guides: {}, bad_steps=0)
        take_steps(plan, folder, Learner(plan, **learner), SimpleNamespace(), monitor)
        return list(folder.store.batches("train")), folder.store.metrics()


def test_groups_go_to_the_fault_with_mixed_rewards_and_leave_it_once_it_is_learned(plan, tmp_path):
    batches, metrics = train(plan("train.steps=40"), tmp_path / "run", learned_at=21)
    early, late = (curriculum_summary([metrics[step] for step in range(first, first + 10)]) for first in (11, 31))
    assert early["groups"] == late["groups"] == early["scenarios"]["a"] == 60
    assert early["faults"]["hard"] > 40 and late["faults"]["hard"] < 20
    assert sum("hard" in e.perturbations for batch in batches[10:20] for e in batch.episodes) > 40 * 8
    assert "held_out" not in curriculum_summary(metrics.values())["faults"]


@pytest.mark.parametrize("fault", ["hard", "large"])
def test_an_aimed_task_meets_its_fault_at_the_scenarios_own_rates_and_is_a_training_task(plan, fault):
    made = plan()
    part = made.mixture.parts["a"]
    tasks = [aimed_task(part, fault, key, lambda task: made.varied(task, 1)) for key in range(15)]
    # An error that was drawn too refuses the call first.
    assert all({fault, "hard", "hopeless"} & set(fired(made, task)) for task in tasks)
    assert all(task == make_task(part.scenario, task.id, task.seed) and task.split == "train" for task in tasks)
    assert len({task.seed for task in tasks}) == 15


@pytest.mark.parametrize("staleness", [0, 2])
def test_a_resumed_run_and_one_with_an_outage_draw_the_groups_of_an_unbroken_one(plan, tmp_path, staleness):
    short, whole = (plan(f"train.steps={steps}", staleness=staleness, scenarios="ab") for steps in (5, 8))
    unbroken = train(whole, tmp_path / "unbroken")
    train(short, tmp_path / "resumed")
    (tmp_path / "resumed/checkpoints/step-5").unlink()  # As if it had died once that step was stored.
    assert train(whole, tmp_path / "resumed") == unbroken == train(whole, tmp_path / "outage", outage=4)
    assert train(whole, tmp_path / "other rewards", learned_at=1)[1] != unbroken[1]


def test_evaluation_and_the_other_groups_are_those_of_a_run_without_it(plan):
    aimed, fixed = plan(), plan("train.curriculum=0")
    assert aimed.evaluations() == fixed.evaluations()
    assert sum(a == b for a, b in zip(Curriculum(aimed).groups(1), fixed.groups(1), strict=True)) == 2
    assert Curriculum(fixed).groups(3) == fixed.groups(3)
    assert aimed.identity().keys() - fixed.identity().keys() == {"train.curriculum"}


def test_an_arm_with_no_faults_chooses_among_scenarios(plan):
    curriculum, drawn = Curriculum(plan("arm=uncontrolled", scenarios="ab")), Counter()
    for step in range(1, 16):
        groups = curriculum.groups(step)
        assert not any(group.task.perturbations for group in groups)
        drawn.update(group.task.scenario for group in groups if step > 5)
        played = [(g, Grade(float(won or g.task.scenario == "a"), won)) for g in groups for won in (False, True)]
        episodes = [Episode("", 0, "", "done", (), grade=e, scenario=g.task.scenario, group=g.id) for g, e in played]
        curriculum.observe(step, episodes)
    assert drawn["b"] > 2 * drawn["a"] > 0


def test_it_aims_at_the_faults_of_a_mixed_in_pack(plan):
    mixed = plan("+train.mix.rate_limits=0.1")
    (added,) = set(mixed.training_faults("a")) - set(plan().training_faults("a"))
    task = aimed_task(mixed.mixture.parts["a"], added, 0, lambda task: mixed.varied(task, 1))
    assert [perturbation.name for perturbation in task.perturbations] == [added]


def test_a_scenario_that_was_never_drawn_starts_from_what_its_faults_did_in_others():
    variances = Variances()
    for number in range(30):
        variances.add([Target(f"s{number}", "hard")], 0.2)
        variances.add([Target(f"s{number}", "easy")], 0)
    assert variances.of(Target("new", "hard")) > 5 * variances.of(Target("new", "easy")) > 0


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("learner", [("learner=local",), ("learner=verl", "train.max_staleness=2")], ids=" ".join)
def test_an_extended_run_plays_the_groups_that_its_stored_rewards_call_for(tmp_path, learner):
    from tests.learn.verl.test_learner import BRIEF, train

    settings = ("scenario=payments", *BRIEF, *learner, "train.curriculum=0.75", f"run_dir={tmp_path}")
    for steps in (4, 7):
        train(*settings, f"train.steps={steps}")
    curriculum = Curriculum(Plan.of(config(*settings)))
    for batch in RunStore(tmp_path).batches("train"):
        wanted = [(group.id, group.task.seed) for group in curriculum.groups(batch.step) for _ in range(8)]
        assert [(episode.group, episode.seed) for episode in batch.episodes] == wanted
        curriculum.observe(batch.step, batch.episodes)
    assert summary_of(tmp_path)["curriculum"]["groups"] == 7 * 3
