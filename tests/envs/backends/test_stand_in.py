import pytest

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.errors import InputError
from simrl.rollout.scripted import ScriptedAgent
from tests.runs.synthetic import SyntheticRun


class StandInRun(SyntheticRun):
    def _summary(self):
        described = EnvironmentSpec(load_scenario("search_fictional"), "real").describe()
        return super()._summary() | {"evaluation_environment": described, "stand_in": True}


async def test_the_stand_in_is_the_twin_with_no_cap_and_says_so():
    scenario = load_scenario("search_fictional")
    task, spec = make_task(scenario).under(()), EnvironmentSpec(scenario, "real")
    spec.check(scenario.perturbations)
    async with spec.opened() as environment:
        episode = await run_episode(environment, ScriptedAgent(task.solution), task)
    assert (episode.grade.success, episode.counts.get("real_calls"), spec.capacity) == (True, None, None)
    assert "…" not in episode.turns[0].observation
    assert spec.describe().startswith("a stand-in for the real system")


def test_a_stand_in_needs_a_twin(write):
    scenario = load_scenario(write("s.yaml", "extends: search_lighthouses\nreal: {stand_in: true}"))
    with pytest.raises(InputError, match=r"s\.yaml:2: there is no twin to stand in"):
        EnvironmentSpec(scenario, "real").check(())


def test_a_comparison_claims_neither_a_real_system_nor_a_gap(cli, tmp_path):
    for arm in ("controlled", "real"):
        StandInRun(arm).write(tmp_path)
    text, figures = cli("compare", tmp_path).out, cli("compare", tmp_path, "--json").json
    assert "Measured in simulation only, on a stand-in" in text
    assert "the real system" not in text
    assert "the gap" not in text
    assert figures["stand_in"] is True
    assert "gap" not in figures["arms"]["controlled"]


def test_a_world_models_gap_is_to_the_stand_in(cli, tmp_path):
    text = cli("compare", StandInRun(simulator="llm").write(tmp_path)).out
    assert "the gap, simulated - stand-in" in text
    assert "the real system" not in text
