import pytest

from simrl.worldmodel.stages.masking import carries_loss, kind_of

TEN = "a b c d e f g h i j"


@pytest.mark.parametrize(
    ("action", "observation", "kind"),
    [
        ("read notes", "milk eggs flour and butter", "retrieval"),
        ("a b", "a b c d", "expansion"),
        ("send the mail to ada", "queued", "action"),
        ("think: check the total", "Check the TOTAL", "echo"),
        ("write a b c", "write a ok", "boilerplate"),
        (TEN, "a b", "transform"),
        (TEN, "aa a b c bb cc dd a a a a", "other"),
        ("touch a", "", "transform"),
        ("", "", "transform"),
        ("найти кота", "кота найти", "echo"),
    ],
)
def test_a_turn_is_sorted_by_overlap_novelty_and_length(action, observation, kind):
    assert kind_of(action, observation) == kind


@pytest.mark.parametrize(
    ("observation", "kind"),
    [
        ("a b c d e f g", "echo"),  # An overlap of 0.7.
        ("a b c d e f", "boilerplate"),
        ("a b c d e f g x y z", "boilerplate"),  # A novelty of 0.3.
        ("a b c d e", "boilerplate"),  # An overlap of 0.5.
        ("a b c d", "transform"),
        ("a b c d e v w x y z", "action"),  # A novelty of 0.5, and the same length.
        ("a b xxxxxx yyyyyy zzzzzz", "retrieval"),  # A novelty of 0.6.
    ],
)
def test_the_thresholds_fall_on_the_stated_side(observation, kind):
    assert kind_of(TEN, observation) == kind


@pytest.mark.parametrize(("kind", "share"), [("echo", 0.05), ("boilerplate", 0.1), ("transform", 0.5), ("action", 1)])
def test_each_kind_keeps_its_share_of_turns(kind, share):
    kept = [carries_loss(kind, f"trajectory {number}", turn) for number in range(500) for turn in range(4)]
    assert sum(kept) / len(kept) == pytest.approx(share, abs=0.02)
