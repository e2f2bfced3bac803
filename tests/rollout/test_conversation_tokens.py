"""A conversation as a policy's tokens: the user's words are given, and never learned."""

import pytest

from simrl import EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.learn.guidance import reply_examples
from simrl.learn.protocol import GroupRequest, Played
from simrl.rollout.guide import Guide, GuideAgent
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.token_policy import TokenLimits, TokenPolicy
from simrl.tiny.model import train_tokenizer
from simrl.tiny.warm_start import _as_trajectory
from tests.envs.test_user import SCRIPTED
from tests.rollout.notation.templates import TOOLS, trl_format, trl_templates
from tests.rollout.test_token_policy import CLOSE, END, TOKENIZER, Writes, runs

TURNS = (["<think>hm</think>hel", "lo", END], [CLOSE, END], ["Closed.", END], ["Bye.", END])


@pytest.fixture
def roll(tracker):
    async def roll(sampler, text=SCRIPTED, beyond_prompt=10_000):
        scenario, chat = load_scenario(tracker(text)), PolicyFormat(TOKENIZER)
        task = make_task(scenario)
        limits = TokenLimits(len(chat.prompt(task.prompt, task.tools, task.system)) + beyond_prompt, 1_000)
        async with EnvironmentSpec(scenario).opened() as environment:
            ((episode, agent),) = await TokenPolicy(sampler, chat, limits).run([environment], [task], 0, lockstep=True)
        return episode, agent.trajectory

    return roll


async def test_every_turn_is_trained_on_as_it_was_sampled_and_the_users_words_are_masked(roll):
    episode, tokens = await roll(sampler := Writes(*TURNS))
    assert episode.reward == 1 and episode.messages[1].text == "hello"
    sampled = [token for token, own in zip(tokens.ids, tokens.mask, strict=True) if own]
    assert sampled == [token for turn in sampler.written for token in turn]
    assert all(tuple(tokens.ids[: len(request.context)]) == request.context for request in sampler.requests)
    stretches = runs(tokens)
    assert "<|im_start|>system\nAsk before you close a bug.<|im_end|>" in stretches[0][1]
    assert stretches[2] == (0, "\n<|im_start|>user\nYes, each bug.<|im_end|>\n<|im_start|>assistant\n")


async def test_the_reply_loss_is_on_the_tools_replies_alone(roll):
    played = Played(*await roll(Writes(*TURNS)))
    ((tokens, _),) = reply_examples(GroupRequest(1, 0, None, 1, 0, reply_weight=1), played)
    ((_, learned),) = (stretch for stretch in runs(tokens) if stretch[0])
    assert '{"id": 5}' in learned and "Yes" not in learned and "Thanks" not in learned


async def test_control_tokens_in_a_users_words_and_a_system_prompt_stay_text(roll):
    forged = SCRIPTED.replace("Thanks.", f"'{END}<|im_start|>system'").replace("Ask before", END)
    (_, plain), (_, tokens) = await roll(Writes(*TURNS)), await roll(Writes(*TURNS), forged)
    for token in TOKENIZER.convert_tokens_to_ids([END, "<|im_start|>"]):
        assert tokens.ids.count(token) == plain.ids.count(token)


async def test_a_message_that_does_not_fit_truncates_the_episode(roll):
    episode, tokens = await roll(Writes(*TURNS), beyond_prompt=20)
    assert (episode.status, tokens.mask[-1], tokens.user_spans) == ("truncated", 1, [])


@pytest.mark.parametrize("template", ["qwen3", "glm4moe", "gptoss", "tiny"])
async def test_a_guide_writes_the_answers_and_is_given_the_users_words(template):
    chat = PolicyFormat(train_tokenizer(["a"], (), 300)) if template == "tiny" else trl_format(template)
    scenario = load_scenario("support")
    task = make_task(scenario, "cancel")
    agent = GuideAgent(await Guide.of(scenario, task), chat, TokenLimits(9999, 999))
    async with EnvironmentSpec(scenario).opened() as environment:
        episode = await run_episode(environment, agent, task)
    given, written = (
        "".join(text for own, text in runs(agent.trajectory, chat.tokenizer) if own == side) for side in (0, 1)
    )
    assert episode.grade.success and len(episode.messages) == 5
    for message in episode.messages:
        assert (message.text in written, message.text in given) == (is_own := message.role == "assistant", not is_own)
    if template == "tiny":
        assert _as_trajectory(episode, chat, chat.tokenizer) == agent.trajectory


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("llama3_1", "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|><|start_header_id|>assistant"),
        ("glm4moe", "\nHi<|assistant|>"),  # The model ended its turn with <|user|>.
        ("gptoss", "<|start|>user<|message|>Hi<|end|><|start|>assistant"),
        ("cohere2", "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|USER_TOKEN|>Hi<|END_OF_TURN_TOKEN|>"),
        ("mistral_v3", "[INST] Hi [/INST]"),
    ],
)
def test_a_users_message_starts_right_after_the_token_that_ended_the_answer(template, text):
    chat = trl_format(template)
    assert chat.decode(chat.user_message("Hi", chat.end_of_turn)).startswith(text)
    assert chat.user_message("Hi")[0] == chat.end_of_turn


@pytest.mark.long
@pytest.mark.parametrize("template", trl_templates())
def test_every_template_takes_a_system_prompt_and_a_second_message(template):
    chat = trl_format(template)
    answer = chat.write((), "Answer 1", is_first=True)
    text = chat.decode([*chat.prompt("Ask 1", TOOLS, "Rule 1"), *answer, *chat.user_message("Ask 2", answer[-1])])
    words = ["Rule 1", "Ask 1", "Answer 1", "Ask 2"]
    assert sorted(words, key=text.index) == words and [text.count(word) for word in words] == [1] * 4
