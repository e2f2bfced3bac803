import pickle
import re
from statistics import fmean

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.envs.faults import Faults
from simrl.rollout.scripted import TeacherAgent
from simrl.scenario.splits import TaskSource
from simrl.worlds.results import OLD_COPY
from tests.themes import orchards


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("search_fictional")


@pytest.fixture
def variant(write):
    return lambda text: write("variant.yaml", f"extends: search_fictional\n{text}")


def first_boat(scenario):
    task = make_task(scenario)
    return task.vars["subject"], task.checks[0].table.rows[0]


def test_training_never_sees_a_test_world(scenario):
    source = TaskSource(scenario, 40)
    tested, trained = (
        {task.vars["world"] for task in tasks} for tasks in (source.evaluation, source.training("rl", 0, 0, 40))
    )
    assert source.evaluated_on == "test tasks" and max(trained) < 2000 and min(tested) >= 1_000_000


def test_a_holdout_share_splits_whole_worlds_too(variant):
    tasks = "[{id: seen, remove: true}, {id: unseen, split: null}]"
    scenario = load_scenario(variant(f"holdout: 0.5\ntasks: {tasks}"))
    drawn = {(task.split, task.vars["world"] >= 1_000_000) for task in (make_task(scenario, seed=n) for n in range(20))}
    assert drawn == {("train", False), ("test", True)}


async def test_withheld_snippets_keep_the_names_and_lose_the_values(scenario, play, variant):
    port, boat = first_boat(scenario)
    calls = ("web_search", {"query": port}), ("web_extractor", {"url": f"https://boats.example/{boat['boat']}"})
    search, page = (await play("search_fictional", *calls)).turns
    assert f"Snippet: {boat['boat']} … …, from …\n" in search.observation and search.perturbations == ("withhold",)
    assert f"{boat['crew']} {boat['hull']}" in search.truth and f"{boat['crew']} {boat['hull']}" in page.observation
    revealed = await play(variant("perturbations: [{name: withhold, remove: true}]"), calls[0])
    assert revealed.turns[0].observation == search.truth


async def test_a_dead_link_stays_dead_and_others_live(scenario, play, variant):
    one, other = (f"https://boats.example/{row['boat']}" for row in make_task(scenario).checks[0].table.rows[:2])
    path = variant("perturbations: [{name: dead_link, split: train, probability: null, on_calls: [1]}]")
    episode = await play(path, *(("web_extractor", {"url": url}) for url in (one, other, f"{one}/")))
    assert [turn.perturbations for turn in episode.turns] == [("dead_link",), (), ("dead_link",)]
    assert [turn.is_error for turn in episode.turns] == [True, False, True]


async def test_an_outdated_page_says_so_and_the_next_try_is_fresh(scenario, play, variant):
    _, boat = first_boat(scenario)
    path = variant("perturbations: [{name: outdated_page, split: train, probability: 1}]")
    old, fresh = (await play(path, *[("web_extractor", {"url": f"https://boats.example/{boat['boat']}"})] * 2)).turns
    assert old.observation.startswith(OLD_COPY) and re.search(r"\d+", old.observation)[0] != boat["crew"]
    assert re.sub(r"\d+", boat["crew"], old.observation) == f"{OLD_COPY}\n\n{fresh.observation}"


async def test_with_no_backend_the_effect_is_left_to_a_world_model(scenario):
    draft = await Faults(scenario, make_task(scenario), None).answer(Call("web_search", {"query": "oslo"}))
    assert draft.reply is None and [fault.perturbation.name for fault in draft.faults] == ["withhold"]


async def test_the_reward_is_the_f1_of_the_values_less_the_cost_of_calls(scenario, play):
    task = make_task(scenario)
    answer = task.solution.answer.replace(task.checks[0].table.rows[0]["crew"], "?", 1)
    cells = 2 * len(task.checks[0].table.rows)
    episode = await play("search_fictional", *[("web_search", {"query": "x"})] * 3, answer=answer)
    assert episode.reward == pytest.approx((cells - 1) / cells * 0.9) and not episode.grade.success
    assert episode.grade.scores["keys_only_f1_by_item"] == pytest.approx(1 / 3)


async def test_the_teacher_opens_half_of_the_pages_whether_or_not_it_needs_to(scenario):
    async with EnvironmentSpec(scenario).opened() as environment:
        tasks = [make_task(scenario, seed=seed) for seed in range(60)]
        withheld, revealed = [
            [await run_episode(environment, TeacherAgent(scenario.teacher, task), task) for task in arm]
            for arm in (tasks, [task.under(()) for task in tasks])
        ]
    assert [len(episode.turns) for episode in withheld] == [len(episode.turns) for episode in revealed]
    assert 0.35 < fmean(episode.grade.scores["f1_by_value"] for episode in withheld) < 0.65
    assert all(episode.grade.success for episode in revealed)


def test_a_scenario_needs_only_to_name_its_theme_and_then_carries_it(variant, write, cli):
    theme = write("orchards.yaml", orchards())
    path = variant("state: {world: orchards}")
    assert "verified on 10 draws" in cli("check", path).out
    scenario = load_scenario(path)
    theme.write_text(orchards("rows: 12", "rows: 13"))
    assert load_scenario(path).fingerprint() != scenario.fingerprint()
    theme.unlink()
    assert make_task(pickle.loads(pickle.dumps(scenario)), seed=99).prompt.startswith("List the trees of")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("{world: tiny_flet}", "did you mean 'tiny_fleet'"),
        ("{world: {theme: [3]}}", "names or paths"),
        ("{world: {train_world: 3}}", "did you mean 'train_worlds'"),
        ("{tables: {a: [{id: 1}]}}", "a world is the whole state"),
    ],
)
def test_a_wrong_world_is_refused_at_its_line(variant, state, cause):
    with pytest.raises(InputError, match=rf"variant\.yaml:2: .*{cause}"):
        load_scenario(variant(f"state: {state}"))


def test_the_full_size_scenario_is_valid(cli):
    assert cli("check", "search_fictional_full", "--seeds", 2).code == 0
