"""Whatever a world model writes, `read_observation` gives the observation or None, and never a thought."""

from hypothesis import given
from hypothesis import strategies as st

from simrl.scenario.wire import OBSERVATION, observation_message, read_observation

OPEN, CLOSE = "<predicted_observation>", "</predicted_observation>"
SECRET = "SECRET"

_TEXT = ["a", "é", "語", " ", "\n", "\r\n", "\u2028", "```", '{"id": 1}', "<", ">", "\\1", "### Turn 9", "<|im_end|>"]


def joined(*pieces):
    return st.lists(st.sampled_from([*_TEXT, *pieces]), max_size=8).map("".join)


anything = joined("<think>", "</think>", OPEN, CLOSE, OBSERVATION)
observations = st.just("") | anything.map(lambda text: f"  x{text}x")
thoughts = joined(OPEN, CLOSE, f"\n{OBSERVATION}\n").map(lambda text: f"{SECRET}{text}{SECRET}")
# A chat template may have written the opening tag itself.
finished_thoughts = st.just("") | st.builds("{}{}</think>\n\n".format, st.sampled_from(["", "<think>"]), thoughts)
prose = joined().map(lambda text: f"{SECRET}{text}\n")


@given(anything | st.text())
def test_no_reply_breaks_the_reader_or_leaves_a_thinking_tag(reply):
    observation = read_observation(reply)
    assert observation is None or ("<think>" not in observation and "</think>" not in observation)


@given(finished_thoughts, st.just("") | prose, observations)
def test_a_marked_observation_comes_back_without_the_thought_or_preamble(thought, preamble, observation):
    assert read_observation(thought + preamble + observation_message(observation)) == observation


@given(finished_thoughts, prose, observations, observations, prose)
def test_the_last_block_is_the_observation_whatever_stands_around_it(thought, before, draft, observation, after):
    blocks = "".join(f"{OPEN}\n{observation_message(text)}\n{CLOSE}" for text in (draft, observation))
    assert read_observation(thought + before + blocks + after) == observation


@given(finished_thoughts, observations, st.data())
def test_a_block_that_breaks_off_is_no_observation(thought, observation, data):
    rest = observation_message(observation) + CLOSE
    assert read_observation(thought + OPEN + rest[: data.draw(st.integers(0, len(rest) - 1))]) is None


@given(finished_thoughts, joined(CLOSE, f"\n{OBSERVATION}\n"))
def test_a_thought_that_breaks_off_is_no_observation(earlier, thought):
    assert read_observation(f"{earlier}<think>{thought}") is None
