"""When a guide plays, and what it and the tools' replies teach."""

import copy
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
import torch

from simrl import EnvironmentSpec, Grade, load_scenario, make_task
from simrl.core.episode import Episode
from simrl.learn.guidance import guide_examples, guide_if_needed, is_exemplary, reply_examples
from simrl.learn.optimizer import PolicyOptimizer
from simrl.learn.player import PoolPlayer
from simrl.learn.protocol import Example, GroupRequest, Played
from simrl.models.local.local_model import LocalModel
from simrl.models.local.policy import sampled_logprobs
from simrl.models.sampling import Trajectory
from simrl.rollout.guide import Guide
from simrl.rollout.token_policy import TokenLimits
from tests.models.test_local_model import make_model
from tests.rollout.notation.templates import trl_format
from tests.test_run import config

pytestmark = pytest.mark.slow

FLAKY = "perturbations: [{name: flaky, on_calls: [1], effect: {kind: error, message: 503 Busy}}]"
TOKENS = Trajectory([1, 2, 3, 4, 5, 6, 7], [0, 0, 1, 0, 0, 1, 0], [0.0] * 7)


def episode(reward, success=None, status="done"):
    grade = None if reward is None else Grade(reward, reward > 0.5 if success is None else success)
    return Episode("t", 0, "", status, (), grade=grade)


class Twins:
    def __init__(self, scenario):
        self._spec = EnvironmentSpec(scenario)

    @asynccontextmanager
    async def environment(self):
        async with self._spec.opened() as environment:
            yield environment


@pytest.fixture
def guided(tracker):
    async def guided(episodes, template="qwen3", turn_tokens=200):
        scenario, chat = load_scenario(tracker(FLAKY)), trl_format(template)
        request = GroupRequest(1, 0, task := make_task(scenario), len(episodes), 0, await Guide.of(scenario, task))
        return chat, await guide_if_needed(
            PoolPlayer(Twins(scenario), chat, TokenLimits(9999, turn_tokens)), request, episodes
        )

    return guided


@pytest.mark.parametrize(
    ("episodes", "plays"),
    [
        ([episode(0), episode(0.4)], True),
        ([episode(0), episode(None)], True),
        ([episode(0), episode(0.6, status="truncated")], True),
        ([], True),
        ([episode(0), episode(1)], False),
        ([episode(None), episode(None)], False),
    ],
)
async def test_a_guide_plays_only_where_no_graded_episode_succeeded_and_stopped(guided, episodes, plays):
    assert ((await guided(episodes))[1] is not None) == plays


@pytest.mark.parametrize(("template", "call"), [("qwen3", '"name": "close_issues"'), ("glm4moe", "<arg_key>ids<")])
async def test_the_guide_recovers_under_the_same_faults_in_the_policys_notation(guided, template, call):
    chat, (played, tokens) = await guided([episode(0)], template)
    assert [turn.perturbations for turn in played.turns] == [("flaky",), ()]
    assert (played.grade.success, played.answer) == (True, "Done.")
    written, given = (
        [token for token, own in zip(tokens.ids, tokens.mask, strict=True) if own == side] for side in (1, 0)
    )
    assert chat.decode(written).count(call) == 2 and "503 Busy" not in chat.decode(written)
    assert "503 Busy" in chat.decode(given)


async def test_a_guide_whose_turn_does_not_fit_is_cut_off_and_not_imitated(guided):
    _, guide = await guided([episode(0)], turn_tokens=5)
    assert guide.episode.status == "truncated"
    assert guide_examples(GroupRequest(1, 0, None, 1, 0), [episode(0)], guide) == []


def test_a_guide_that_did_the_task_and_was_then_cut_off_counts_as_failed():
    assert is_exemplary(episode(1)) and not is_exemplary(episode(1, status="truncated"))


@pytest.mark.parametrize(
    ("rewards", "guide", "advantages"),
    [([0, 0.4, None], 0.9, [0.7]), ([], 0.9, [0.9]), ([0, 0], 0.4, []), ([0.95, 0.95], 0.9, [])],
)
def test_a_guides_advantage_is_what_it_earned_beyond_the_mean(rewards, guide, advantages):
    examples = guide_examples(
        GroupRequest(1, 0, None, 3, 0), list(map(episode, rewards)), Played(episode(guide), TOKENS)
    )
    assert [example.advantage for example in examples] == pytest.approx(advantages)


def test_replies_are_the_tokens_between_the_policys_turns():
    request, played = GroupRequest(1, 0, None, 2, 0, reply_weight=0.1), Played(episode(0), TOKENS)
    ((tokens, advantage),) = reply_examples(request, played)
    assert (tokens.ids, tokens.mask, advantage) == (TOKENS.ids, [0, 0, 0, 1, 1, 0, 0], 0.1)
    assert reply_examples(request, Played(episode(None), TOKENS)) == []
    only_replies = guide_examples(replace(request, call_weight=0), [], Played(episode(1), TOKENS))
    assert [example.trajectory.mask for example in only_replies] == [tokens.mask]


@pytest.mark.parametrize("algorithm", ["grpo", "gspo"])
def test_fixed_examples_descend_the_cross_entropy_and_leave_a_flat_group_flat(algorithm):
    ours, other = make_model("llama"), Trajectory([1, 2, 9, 9], [0, 0, 1, 1], [0.0] * 4)
    plain, settings = copy.deepcopy(ours), config("scenario=x", f"learner.algorithm={algorithm}").learner
    metrics = PolicyOptimizer(LocalModel(ours), settings, 1e-3, 1).update(
        [[(other, 0), (other, 0)]], 1, [Example(TOKENS, 0.5)]
    )
    (loss := -sampled_logprobs(plain, [TOKENS]).mean()).backward()
    assert (metrics["cross_entropy"], metrics["flat_groups"]) == (pytest.approx(loss.item(), abs=1e-5), 1)
    assert "logprob_gap" not in metrics
    # Two of the step's six tokens, and one of its three episodes.
    assert metrics["grad_norm"] == pytest.approx(
        0.5 / 3 * torch.nn.utils.get_total_norm([w.grad for w in plain.parameters()]).item(), rel=1e-3
    )
    assert -sampled_logprobs(ours, [TOKENS]).mean() < loss
