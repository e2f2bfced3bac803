"""What a group teaches besides its own advantages: the guide's episode, and the tools' replies.

Both are examples with a fixed advantage, which stay out of the group's baseline. At the first update the ratio of new
to old probabilities is 1, so verl's policy loss on them has the gradient of a weighted cross-entropy.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from simrl.core.episode import Episode
from simrl.learn.protocol import Example, GroupRequest, Played, Player
from simrl.models.sampling import Trajectory


def is_exemplary(episode: Episode) -> bool:
    """One that did the task and went on until it was cut off is not: the policy has yet to learn to stop."""
    return bool(episode.grade and episode.grade.success and episode.status == "done")


async def guide_if_needed(
    player: Player[Any], request: GroupRequest[Any], episodes: Sequence[Episode]
) -> Played | None:
    all_ungraded = episodes and not any(episode.grade for episode in episodes)
    if request.guide is None or all_ungraded or any(map(is_exemplary, episodes)):
        return None
    return await player.demonstrate(request.guide)


def guide_examples(request: GroupRequest[Any], episodes: Sequence[Episode], guide: Played) -> list[Example]:
    """Its advantage is what it earned beyond the episodes' mean. A guide that fails is not imitated."""
    grade, examples = guide.episode.grade, reply_examples(request, guide)
    if not (grade and is_exemplary(guide.episode)):
        return examples
    baseline = fmean([episode.grade.reward for episode in episodes if episode.grade] or [0])
    advantage = request.call_weight * (grade.reward - baseline)
    return [*examples, Example(guide.trajectory, advantage)] if advantage > 0 else examples


def reply_examples(request: GroupRequest[Any], played: Played) -> list[Example]:
    """The policy as a world model: it predicts all that it was given between its turns, but for the user's words."""
    tokens = played.trajectory
    if not (request.reply_weight and played.episode.grade and any(tokens.mask)):
        return []
    first, last = tokens.mask.index(1), len(tokens.mask) - tokens.mask[::-1].index(1)
    mask = [int(first < place < last and not written) for place, written in enumerate(tokens.mask)]
    for span in tokens.user_spans:
        mask[span.start : span.stop] = [0] * len(span)
    return [Example(Trajectory(tokens.ids, mask, [0.0] * len(mask)), request.reply_weight)] if any(mask) else []
