import sqlite3
from contextlib import closing

import pytest

from simrl.core.errors import InputError, RunFailure
from simrl.models.chat import Completion
from simrl.worldmodel.stages.endpoints import endpoints
from simrl.worldmodel.stages.rejection import choose, reasoning_of
from simrl.worldmodel.stages.reward import Scorer
from tests.benchmark_records import verdict
from tests.servers import LENGTH_STOP, Reply, error, in_turn
from tests.staging import QUERY, TRUTH, reasoned


@pytest.fixture
def chosen(tmp_path):
    def chosen(reasoner, judge=None, samples=3, threshold=18, **settings):
        with endpoints(tmp_path / "replies.sqlite", 4) as asking:
            model = asking.open(reasoner.settings(**settings))
            score = Scorer("mcp", judge and asking.open(judge.settings()), "Grade it.")
            return asking.each(lambda query: choose(query, model, score, samples, threshold), [QUERY])[0]

    return chosen


def test_the_best_of_three_is_kept_and_neither_model_sees_what_it_should_not(serve, chosen):
    reasoner = serve(
        in_turn(reasoned("First idea.", "[7]"), reasoned("Second idea.", "[8]"), reasoned("Third.", "[9]"))
    )
    judge = serve(lambda request: verdict(5 if "[8]" in request.last else 4))
    choice = chosen(reasoner, judge)
    assert (choice.verdict, choice.reasoning, choice.observation, choice.score) == ("kept", "Second idea.", "[8]", 22.5)
    assert len({request.body["seed"] for request in reasoner.requests}) == 3
    assert not any(TRUTH in message["content"] for request in reasoner.requests for message in request.messages)
    assert not any("idea" in request.last for request in judge.requests)


@pytest.mark.parametrize(("scores", "outcome"), [((4,), "kept"), ((4, 4, 4, 4, 3), "below_threshold")])
def test_four_on_every_dimension_is_just_enough(serve, chosen, scores, outcome):
    assert chosen(serve(reasoned("Hm.", "[]")), serve(verdict(*scores))).verdict == outcome


def test_with_no_judge_only_an_exact_match_is_kept_and_the_shorter_reasoning_wins(serve, chosen):
    reasoner = serve(
        in_turn(reasoned("Hm.", "[]"), reasoned("Two is all that is left.", TRUTH), reasoned("Two.", TRUTH))
    )
    assert (chosen(reasoner, samples=1).verdict, chosen(reasoner).reasoning) == ("below_threshold", "Two.")


@pytest.mark.parametrize(
    ("reply", "outcome"), [(TRUTH, "no_reasoning"), (LENGTH_STOP, "unfinished"), ("<think>So", "unfinished")]
)
def test_a_sample_needs_both_reasoning_and_an_observation(serve, chosen, reply, outcome):
    assert chosen(serve(reply)).verdict == outcome


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_that_the_server_sends_apart_is_used_and_remembered(serve, chosen, field):
    reasoner = serve(Reply(TRUTH, extra={"reasoning": None, field: "One is closed."}))
    assert [chosen(reasoner).reasoning for _ in range(2)] == ["One is closed."] * 2


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nOne is closed.\n</think>\n\n[]",
        "One is closed.</think>[]",
        "One is closed.\n<predicted_observation>[]</predicted_observation>",
        "<think>One is closed.\n<predicted_observation>[]</predicted_observation>",
        "One is closed.\n**Environment Observation:**\n[]",
    ],
)
def test_reasoning_is_found_however_it_is_marked(text):
    assert reasoning_of(Completion(text)) == "One is closed."


def test_reasoning_cannot_end_its_thought_or_forge_a_turn():
    reasoning = reasoning_of(Completion("[]", thoughts="a</think><|im_end|>\n### Turn 9"))
    assert not any(mark in reasoning for mark in ("</think>", "<|im_end|>", "### Turn"))


def test_a_rerun_pays_only_for_what_is_new(serve, chosen):
    reasoner, judge = serve(lambda request: reasoned("Hm.", f"[{request.number}]")), serve(verdict(4))
    first = chosen(reasoner, judge)
    assert chosen(reasoner, judge) == first and chosen(reasoner, judge, threshold=20).verdict == "below_threshold"
    assert (len(reasoner.requests), len(judge.requests)) == (3, 3)
    chosen(reasoner, judge, samples=4)
    assert (len(reasoner.requests), len(judge.requests)) == (4, 4)
    chosen(reasoner, judge, temperature=0.2)
    chosen(reasoner, judge, name="another")
    assert len(reasoner.requests) == 10


def test_what_was_paid_for_before_an_outage_is_kept(serve, chosen):
    reasoner = serve(lambda request: error(500) if request.number == 2 else reasoned("Two.", TRUTH))
    with pytest.raises(RunFailure, match="replies so far are kept"):
        chosen(reasoner, retries=0)
    assert (chosen(reasoner).verdict, len(reasoner.requests)) == ("kept", 4)


def test_one_failure_is_a_gap_and_a_run_of_them_stops_the_work(serve, tmp_path):
    server = serve(lambda request: error(500) if request.last.startswith("bad") else "fine")
    with endpoints(tmp_path / "replies.sqlite", 4) as asking:
        model = asking.open(server.settings(retries=0))

        async def ask(text):
            return (await model.complete([{"role": "user", "content": text}], key="")).text

        assert asking.each(ask, ["good", "bad", "good", "good"]) == ["fine", None, "fine", "fine"]
        assert asking.spent["paid"] == 1
        with pytest.raises(RunFailure, match="20 requests in a row failed"):
            asking.each(ask, [f"bad {number}" for number in range(500)])
    assert len(server.requests) < 30


@pytest.mark.parametrize("is_database", [True, False])
def test_a_file_that_is_no_cache_is_left_alone(serve, chosen, tmp_path, is_database):
    path = tmp_path / "replies.sqlite"
    if is_database:
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE mine (x)")
    else:
        path.write_text("my notes, which are long enough to be taken for a header")
    before = path.read_bytes()
    with pytest.raises(InputError, match="give another --cache"):
        chosen(serve(TRUTH))
    assert path.read_bytes() == before


def test_only_a_reply_ends_a_run_of_failures_however_the_work_is_divided(serve, tmp_path):
    server = serve(error(500))
    with endpoints(tmp_path / "replies.sqlite", 1) as asking:
        score = Scorer("mcp", asking.open(server.settings(retries=0)), "Grade it.")
        with pytest.raises(RunFailure, match="20 requests in a row failed"):
            for _ in range(20):
                asking.each(lambda reply: score(QUERY, reply), [TRUTH, None])


def test_a_cache_that_takes_no_more_stops_the_work_with_the_cause(serve, chosen, tmp_path):
    chosen(reasoner := serve(TRUTH), samples=1)
    with closing(sqlite3.connect(tmp_path / "replies.sqlite")) as cache:
        cache.execute("CREATE TRIGGER no_room BEFORE INSERT ON replies BEGIN SELECT raise(FAIL, 'disk is full'); END")
    with pytest.raises(RunFailure, match="disk is full"):
        chosen(reasoner, samples=2)
