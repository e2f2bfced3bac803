"""The tiny policy's warm start: from random weights to an imitation of its demonstrations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from simrl.core.calls import Call
from simrl.core.episode import Episode, Turn
from simrl.core.errors import InputError
from simrl.learn.settings import TinySettings
from simrl.learn.supervised import SupervisedSettings, fit
from simrl.models.local.policy import load_policy, save_policy
from simrl.models.sampling import Trajectory
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.tool_calls import format_call
from simrl.scenario.variables import as_text
from simrl.tiny.model import new_model, train_tokenizer


def warm_start(
    episodes: Sequence[Episode], settings: TinySettings, context: int, seed: int, folder: Path
) -> Iterator[int]:
    """Train a new tiny policy and save it in `folder`, yielding the number of steps done now and then."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    texts = (text for episode in episodes for _, text in _transcript(episode))
    tokenizer = train_tokenizer(texts, _copied_words(episodes, settings.vocabulary // 4), settings.vocabulary)
    chat = PolicyFormat(tokenizer)
    examples = [_as_trajectory(episode, chat, tokenizer) for episode in episodes]
    if not (examples := [example for example in examples if len(example.ids) <= context]):
        raise InputError(f"no example fits in policy.context={context} tokens; raise it, or set policy.model=")

    if settings.start:
        model = _from_parent(Path(settings.start), tokenizer, settings, context)
    else:
        model = new_model(tokenizer, settings.layers, settings.width, context)
    losses = fit(model, examples, SupervisedSettings(settings.steps, settings.batch, settings.lr, seed, "muon"))
    for step, _ in enumerate(losses):
        if step % 20 == 0:
            yield step
    turns = (list(turn) for example in examples for sampled, turn in groupby(example.mask) if sampled)
    model.generation_config.max_new_tokens = 2 * max(map(len, turns))
    save_policy(model, tokenizer, folder)


def _from_parent(folder: Path, tokenizer: Any, settings: TinySettings, context: int) -> Any:
    """It has every layer of another tiny model, and its embedding of each token that both vocabularies hold."""
    parent, its_tokenizer = load_policy(folder)
    architecture = {key: getattr(parent.config, key) for key in ("attention_bias", "rope_parameters")}
    model = new_model(tokenizer, settings.layers, settings.width, context, **architecture)
    ours, theirs = tokenizer.get_vocab(), its_tokenizer.get_vocab()
    shared = sorted(ours.keys() & theirs.keys())
    embeddings = model.get_input_embeddings().weight.data
    embeddings[[ours[t] for t in shared]] = parent.get_input_embeddings().weight.data[[theirs[t] for t in shared]]
    model.model.layers.load_state_dict(parent.model.layers.state_dict())
    model.model.norm.load_state_dict(parent.model.norm.state_dict())
    return model


def _transcript(episode: Episode) -> list[tuple[str, str]]:
    """Who wrote what, in order, up to the agent's last words."""
    lines = [("prompt", episode.prompt)]
    for event in episode.events:
        if isinstance(event, Turn):
            lines += [("assistant", format_call(Call(event.name, event.arguments))), ("tool", event.observation)]
        else:
            lines.insert(0 if event.role == "system" else len(lines), (event.role, event.text))
    return [*lines, ("assistant", episode.answer)] if episode.status == "done" else lines[:-1]


def _as_trajectory(episode: Episode, chat: PolicyFormat, tokenizer: Any) -> Trajectory:
    lines = _transcript(episode)
    trajectory = Trajectory.starting(chat.prompt(episode.prompt, (), dict(lines).get("system", "")))
    for role, text in lines:
        if role == "assistant":
            ids = [*tokenizer.encode(text, split_special_tokens=True), chat.end_of_turn]
            trajectory.add_sampled(ids, [0.0] * len(ids))
        elif role == "tool":
            trajectory.add_given(chat.results([text])[1:])
        elif role == "user":
            trajectory.add_user_message(chat.user_message(text, chat.end_of_turn))
    return trajectory


def _copied_words(episodes: Sequence[Episode], limit: int) -> list[str]:
    """The words that vary in an argument or an answer. One that is nearly always there is boilerplate."""
    slots: defaultdict[tuple[str, str], list[set[str]]] = defaultdict(list)
    for episode in episodes:
        filled = [
            ((t.name, key), v) for t in episode.turns if isinstance(t.arguments, dict) for key, v in t.arguments.items()
        ]
        answers = [*(message.text for message in episode.messages if message.role == "assistant"), episode.answer]
        filled += [(("", f"{episode.task} {turn}"), answer) for turn, answer in enumerate(answers)]
        for slot, value in filled:
            slots[slot].append(set(re.findall(r"[^\W\d_]+", as_text(value))))
    words: Counter[str] = Counter()
    for uses in slots.values():
        counts = Counter(word for use in uses for word in use)
        words.update({word: count for word, count in counts.items() if count < 0.8 * len(uses)})
    return sorted(words, key=lambda word: (-words[word], word))[:limit]
