"""Run stores written without training: an agent closes issues, and its skill is a number."""

from dataclasses import dataclass, field, replace
from itertools import product
from random import Random

from simrl.core.episode import Episode, Grade, Turn
from simrl.runs.store import Batch, RunStore
from simrl.runs.summary import step_metrics

TOOLS = ("list_issues", "close_issues", "never_called")
FAULTS = {"clean": None, "perturbed": "partial", "heldout": "busy", "only:partial": "partial", "only:busy": "busy"}
SPENT_BY_A_TURN = {
    "real": {"real_calls": 1},
    "grounded": {},
    "llm": {"simulator_requests": 1, "simulator_prompt_tokens": 100, "simulator_completion_tokens": 10},
}


def episode(task, success, fault=None, environment="grounded", scores=None):
    ids = [task, task + 1]
    rows = f'[{{"id": {ids[0]}}}, {{"id": {ids[1]}}}]'
    close = Turn("close_issues", {"ids": ids}, rows, executed=True)
    faulted = {
        "busy": replace(close, observation="503 Service Unavailable", is_error=True, executed=False),
        "partial": replace(close, observation=f'{{"failed": [{ids[1]}]}}', truth=f'[{{"id": {ids[0]}}}]'),
    }
    turns = [Turn("list_issues", {"label": "bug"}, rows, executed=True)]
    turns += [replace(faulted[fault], perturbations=(fault,))] if fault else []
    turns += [close] if success else []
    return Episode(
        task="close",
        seed=task,
        prompt=f"Close every open bug of project {task}.",
        status="done",
        turns=tuple(turns),
        answer="Done.",
        grade=Grade(float(success), success, () if success else ("a bug is still open",), scores=scores or {}),
        perturbations=(fault,) if fault else (),
        counts={name: count * len(turns) for name, count in SPENT_BY_A_TURN[environment].items()},
        scenario="tracker",
        fingerprint=f"task {task}",
    )


@dataclass(frozen=True)
class SyntheticRun:
    """A policy of skill 0.7 solves exactly the first 70% of an evaluation's tasks."""

    arm: str = "controlled"
    seed: int = 0
    skill: float = 0.8
    skill_at_start: float = 0.3
    skill_in_simulator: float | None = None
    simulator: str = "grounded"
    has_real: bool = True
    has_test_tasks: bool = True
    scored: bool = False
    """The checks report `f1_by_row`, which is half of the policy's skill."""
    tasks: int = 20
    steps: int = 3
    group_size: int = 4
    start: str | None = None
    identity: dict = field(default_factory=dict)
    finished: bool = True
    edit: object = None
    """edit(phase, condition, episode) is the episode that is stored."""

    def write(self, folder):
        path = folder / f"{self.arm}-{self.simulator}-{self.seed}"
        identity = {"scenario": "f00d", "arm": self.arm, "seed": self.seed, "simulator": self.simulator}
        identity |= {"learner.lr": None, "train.groups": 1, "train.group_size": self.group_size}
        identity |= {"world_model.name": "big" if self.simulator == "llm" else None} | self.identity
        store = RunStore.create(path, {"identity": identity, "start": self.start or f"weights-{self.seed}"})
        self._evaluate(store, "before", 0, self.skill_at_start, self.skill_at_start)
        self.train(store, range(1, self.steps + 1))
        if self.finished:
            self._evaluate(store, "after", self.steps, self.skill, self.skill_in_simulator or self.skill)
            store.put_facts(summary=self._summary())
        return path

    def train(self, store, steps):
        condition = "perturbed" if self.arm in ("controlled", "real_perturbed") else "clean"
        for step in steps:
            luck = Random(f"{self.arm} {self.seed} {step}")
            skill = self.skill_at_start + (self.skill - self.skill_at_start) * step / self.steps
            outcomes = [(1000 + step, luck.random() < skill) for _ in range(self.group_size)]
            episodes = self._episodes("train", self._trained_on, condition, outcomes, skill)
            store.add(Batch("train", step, self._trained_on, condition, episodes), step_metrics(episodes, TOOLS))

    @property
    def _trained_on(self):
        return "real" if self.arm.startswith("real") else self.simulator

    @property
    def _evaluated_on(self):
        return "real" if self.has_real else self.simulator

    def _evaluate(self, store, phase, step, skill, skill_in_simulator):
        wanted = {(self._evaluated_on, condition): skill for condition in FAULTS}
        for condition in ("clean", "perturbed"):
            wanted.setdefault((self._trained_on, condition), skill_in_simulator)
        for (environment, condition), share in wanted.items():
            outcomes = [(task, task < round(share * self.tasks)) for task in range(self.tasks)]
            episodes = self._episodes(phase, environment, condition, outcomes, share)
            store.add(Batch(phase, step, environment, condition, episodes))

    def _episodes(self, phase, environment, condition, outcomes, skill):
        scores = {"f1_by_row": skill / 2} if self.scored else None
        episodes = [episode(task, success, FAULTS[condition], environment, scores) for task, success in outcomes]
        return [self.edit(phase, condition, made) for made in episodes] if self.edit else episodes

    def _summary(self):
        return {
            "scenario": "tracker",
            "arm": self.arm,
            "seed": self.seed,
            "steps": self.steps,
            "simulator": self.simulator,
            "training_environment": self._trained_on,
            "evaluated_on": self._evaluated_on,
            "evaluation_environment": self._evaluated_on,
            "tasks": f"evaluated on {'test' if self.has_test_tasks else 'training'} tasks",
        }


def write_experiment(folder, skills, seeds=(0, 1, 2), **settings):
    """`skills` is by arm."""
    for arm, skill in skills.items():
        for seed in seeds:
            SyntheticRun(arm, seed, skill, **settings).write(folder)
    return folder


def write_mixture(folder, arm="controlled", seed=0, solved=None):
    """A run on three scenarios, each scored in another place on 10 tasks. Only `tracker` has a held-out fault.

    `solved` is how many of each one's tasks the trained policy solves. It solves all of them in its simulator.
    """
    places = {"tracker": "real", "notes": "grounded", "shop": "real"}
    solved = {"tracker": 8, "notes": 4, "shop": 6} | (solved or {})
    run = SyntheticRun(arm, seed, steps=0, finished=False)
    path = folder / f"{arm}-{seed}"
    identity = {"scenario": "f00d", "arm": arm, "seed": seed, "simulator": "grounded"}
    identity |= {"train.groups": 1, "train.group_size": 4}
    store = RunStore.create(path, {"identity": identity, "start": f"weights-{seed}"})
    for phase, counts in (("before", dict.fromkeys(places, 2)), ("after", solved)):
        batches = {}
        for name, environment in (*places.items(), ("tracker", "grounded")):
            is_result = environment == places[name]
            for condition in ("clean", "perturbed", *(["heldout"] if name == "tracker" and is_result else [])):
                for task in range(10):
                    made = episode(task, task < counts[name] or not is_result, FAULTS[condition], environment)
                    made = replace(made, scenario=name, task="easy" if task < 5 else "hard")
                    batches.setdefault((environment, condition), []).append(made)
        for key, episodes in batches.items():
            store.add(Batch(phase, 0, *key, episodes))
    scenarios = {
        name: {"evaluated_on": place, "stand_in": name == "shop", "share": 0.5 * (name != "shop")}
        for name, place in places.items()
    }
    about = {"scenario": "+".join(places), "evaluated_on": "mixed", "stand_in": True, "scenarios": scenarios}
    store.put_facts(summary=run._summary() | about)
    return path


def write_large_mixture(folder, size):
    """A run on so many scenarios, each with one test task and a fault of its own. It fails `place 7` alone."""
    names = [f"place {number}" for number in range(size)]
    identity = {"scenario": "f00d", "arm": "controlled", "seed": 0, "simulator": "grounded"}
    identity |= {"train.groups": 1, "train.group_size": 4}
    store = RunStore.create(folder / "large", {"identity": identity, "start": "weights"})
    for phase, condition in product(("before", "after"), ("clean", "perturbed")):
        episodes = []
        for number, name in enumerate(names):
            made = episode(number, condition == "clean" or (phase == "after" and number != 7), FAULTS[condition])
            episodes.append(replace(made, scenario=name, perturbations=(f"fault {number}",) * (condition != "clean")))
        store.add(Batch(phase, 0, "grounded", condition, episodes))
    scenarios = {name: {"evaluated_on": "grounded", "share": 1 / size} for name in names}
    about = {"scenario": f"{names[0]}+{size - 1} more", "scenarios": scenarios}
    store.put_facts(summary=SyntheticRun(steps=0, has_real=False)._summary() | about)
    return folder / "large"
