import asyncio
from collections import Counter
from unittest.mock import patch

import pytest
import torch

from simrl.core.errors import InputError, RunFailure
from simrl.core.validation import validate
from simrl.learn.supervised import SupervisedSettings, fit, mean_loss
from simrl.models.chat import ContextOverflow, ModelSettings
from simrl.models.chat_format import ChatFormat
from simrl.models.local.policy import save_policy
from simrl.models.local.row_sampler import RowSampler
from simrl.models.opening import open_model
from simrl.tiny.model import new_model, train_phrase_tokenizer

pytestmark = pytest.mark.slow


def chat(*numbers):
    """The reply to a number is the next one."""
    messages = [{"role": "system", "content": "Count on, whatever the weather."}]
    for number in numbers:
        messages += [{"role": "user", "content": f"After {number}?"}]
        messages += [{"role": "assistant", "content": f"It is {number + 1}."}]
    return messages


CHATS = [chat(first, second) for first in range(4) for second in range(4)]


def untrained():
    torch.manual_seed(0)
    tokenizer = train_phrase_tokenizer((m["content"] for messages in CHATS for m in messages), (), 400)
    return new_model(tokenizer, 1, 32, 64), tokenizer, [ChatFormat(tokenizer).example(c) for c in CHATS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model, tokenizer, examples = untrained()
    list(fit(model, examples, SupervisedSettings(steps=100, batch=8, lr=0.02, seed=0, optimizer="muon")))
    save_policy(model, tokenizer, path := tmp_path_factory.mktemp("hosted") / "counter")
    return str(path)


def test_a_recurring_phrase_is_one_token_and_any_other_text_survives():
    tokenizer = untrained()[1]
    assert len(tokenizer.encode("Count on, whatever the weather.")) == 1
    assert tokenizer.decode(tokenizer.encode(text := "Né 12345 \n- `天气`")) == text


def test_an_example_continues_the_prompt_and_learns_only_the_chosen_replies():
    conversations = ChatFormat(untrained()[1])
    example, prompt = conversations.example(chat(1, 2, 3), {0, 2}), conversations.conversation(chat(1, 2, 3)[:-1])
    assert example.ids[: len(prompt.ids)] == prompt.ids
    learned = [token for token, on in zip(example.ids, example.mask, strict=True) if on]
    assert conversations.decode(learned) == "It is 2.<|end|>It is 4.<|end|>"


def test_micro_batches_change_nothing_but_memory():
    def loss_after(micro_batch_tokens):
        model, _, examples = untrained()
        before = mean_loss(model, examples)
        list(
            fit(
                model,
                examples,
                SupervisedSettings(steps=5, batch=4, lr=0.02, seed=0, micro_batch_tokens=micro_batch_tokens),
            )
        )
        after = mean_loss(model, examples)
        assert after < before
        return after

    assert loss_after(30) == pytest.approx(loss_after(None), rel=1e-3)


async def test_requests_of_one_moment_are_one_batch_and_a_turn_resumes_from_the_last(folder):
    meter = Counter()

    async def turn(*numbers):
        model = open_model(ModelSettings(path=folder, temperature=0))
        return await model.complete(chat(*numbers)[:-1], key="", meter=meter)

    with patch.object(RowSampler, "sample", autospec=True, side_effect=RowSampler.sample) as sample:
        firsts = await asyncio.gather(*(turn(number) for number in range(4)))
        seconds = await asyncio.gather(*(turn(number, 3 - number) for number in range(4)))
    assert [len(call.args[1]) for call in sample.call_args_list] == [4, 4]
    assert [reply.text for reply in (*firsts, *seconds)] == [f"It is {n}." for n in (1, 2, 3, 4, 4, 3, 2, 1)]
    assert seconds[0].cached_tokens == firsts[0].prompt_tokens + firsts[0].completion_tokens - 1
    assert meter["simulator_requests"] == 8


async def test_a_cache_serves_as_far_as_the_history_agrees_with_it(folder):
    def model(**settings):
        return open_model(ModelSettings(path=folder, temperature=5, **settings))

    messages = chat(1, 2)[:-1]
    messages[2] = {"role": "assistant", "content": "It is 0."}
    await model().complete(messages[:2], key="", seed=0)
    resumed = await model().complete(messages, key="", seed=1)
    afresh = await model(name="another").complete(messages, key="", seed=1)
    assert resumed.text == afresh.text
    assert resumed.cached_tokens > afresh.cached_tokens == 0


async def test_its_limits_are_those_of_a_served_model(folder):
    assert (await open_model(ModelSettings(path=folder, max_tokens=2)).complete(chat(1)[:-1], key="")).cut_off
    with pytest.raises(ContextOverflow, match="the context is 64"):
        await open_model(ModelSettings(path=folder)).complete(chat(*range(9))[:-1], key="")
    frugal = open_model(ModelSettings(path=folder, token_budget=5))
    await frugal.complete(chat(1)[:-1], key="")
    with pytest.raises(RunFailure, match="budget"):
        await frugal.complete(chat(1)[:-1], key="")


async def test_a_node_that_cannot_see_the_folder_says_so(tmp_path):
    with pytest.raises(RunFailure, match=r"cannot see the model in .*shared storage"):
        await open_model(ModelSettings().model_copy(update={"path": str(tmp_path)})).context_length()


def test_a_path_must_be_a_model_and_stand_alone(folder, tmp_path):
    with pytest.raises(InputError, match="expected a Hugging Face folder"):
        validate(ModelSettings, {"path": str(tmp_path)})
    with pytest.raises(InputError, match="takes no `urls`"):
        validate(ModelSettings, {"path": folder, "urls": ["http://127.0.0.1:1/v1"]})
