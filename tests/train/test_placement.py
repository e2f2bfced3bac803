import pytest

from simrl import InputError
from simrl.train.placement import Demand, check_gpus, gpu_demands, private_resources
from simrl.train.plan import Plan
from tests.test_run import config

POLICY, WORLD = Demand("learner", 2, 8), Demand("world_model", 2, 4)


@pytest.mark.parametrize("nodes", [[8, 8, 8], [4, 8, 4, 8, 0]])
def test_parts_fit_wherever_whole_nodes_hold_them(nodes):
    assert check_gpus([WORLD, POLICY], nodes) is None


@pytest.mark.parametrize("nodes", [[0], [8, 8, 4], [8, 8, 6, 2], [6, 6, 6, 6]])
def test_a_cluster_is_too_small_if_a_part_would_span_nodes(nodes):
    with pytest.raises(InputError, match=rf"world_model 2 x 4, learner 2 x 8; Ray's nodes have {nodes[0]}"):
        check_gpus([WORLD, POLICY], nodes)


def test_the_local_learner_asks_for_a_gpu_only_when_told_to_and_leaves_ray_its_own_counts():
    plans = [Plan.of(config("scenario=mcp_perturb", "eval.tasks=1", f"learner.device={d}")) for d in ("auto", "cuda")]
    assert [gpu_demands(plan) for plan in plans] == [[], [Demand("learner", 1, 1)]]
    assert private_resources(plans[0]) == {}
