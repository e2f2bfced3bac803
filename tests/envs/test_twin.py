import json

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task

LIST = ("list_issues", {"label": "bug"})


def ids(turn):
    return [row["id"] for row in json.loads(turn.observation)]


async def test_a_read_shows_an_earlier_write(tracker, play):
    episode = await play(tracker(), ("close_issues", {"ids": [2, 4, 99]}), LIST)
    assert [ids(turn) for turn in episode.turns] == [[2, 4], [1, 3, 5]]


async def test_episodes_on_one_environment_share_no_state(tracker):
    scenario = load_scenario(tracker())
    async with EnvironmentSpec(scenario).opened() as environment:
        await environment.reset(make_task(scenario))
        await environment.step(Call("close_issues", {"ids": [1, 2, 3]}))
        await environment.reset(make_task(scenario))
        assert ids(await environment.step(Call(*LIST))) == [1, 2, 3, 4, 5]


async def test_arguments_are_bound_and_never_spliced(tracker, play):
    episode = await play(tracker(), ("list_issues", {"label": "x' OR '1'='1"}))
    assert episode.turns[0].observation == "[]"


@pytest.mark.parametrize(
    "call",
    [
        ("close_issues", '{"ids": [1]'),
        ("close_issues", []),
        ("close_issues", '{"ids": [1]}{"ids": [1]}'),
        ("close_issues", {"ids": "1"}),
        ("close_issues", {}),
        ("close_issue", {"ids": [1]}),
        ("", "garbage"),
    ],
)
async def test_a_wrong_call_runs_nothing_and_the_episode_goes_on(tracker, play, call):
    episode = await play(tracker(), call, LIST, ("close_issues", {"ids": [1, 2, 3, 4, 5]}))
    assert (episode.turns[0].is_error, episode.turns[0].executed) == (True, False)
    assert ids(episode.turns[1]) == [1, 2, 3, 4, 5]
    assert (episode.status, episode.reward) == ("done", 1.0)


async def test_a_broken_constraint_rolls_back_every_statement(tracker, play):
    path = tracker("""
        tools:
          - name: split
            parameters: {type: object, properties: {id: {type: integer}}}
            sql:
              - UPDATE issues SET state = 'closed'
              - INSERT INTO issues VALUES (:id, 'bug', 'open') RETURNING id
    """)
    episode = await play(path, ("split", {"id": 1}), LIST, ("split", {"id": 7}), LIST)
    assert episode.turns[0].is_error
    assert "UNIQUE" in episode.turns[0].observation
    assert [ids(turn) for turn in episode.turns[1:]] == [[1, 2, 3, 4, 5], [7], [7]]


async def test_an_omitted_argument_is_its_default_or_null(tracker, play):
    path = tracker("""
        tools:
          - name: echo
            parameters: {type: object, properties: {a: {default: 5}, b: {}, c: {type: object}}}
            sql: SELECT :a AS a, :b AS b, :c AS c
    """)
    episode = await play(path, ("echo", {"c": {"é": [1]}}))
    assert json.loads(episode.turns[0].observation) == [{"a": 5, "b": None, "c": '{"é": [1]}'}]


async def test_a_number_too_large_for_sqlite_is_an_error_observation(tracker, play):
    path = tracker("tools: [{name: echo, parameters: {type: object, properties: {n: {}}}, sql: 'SELECT :n'}]")
    episode = await play(path, ("echo", {"n": 10**30}))
    assert (episode.status, episode.turns[0].is_error) == ("done", True)


async def test_a_query_that_never_ends_fails_the_environment(tracker, play):
    path = tracker("""
        tools:
          - name: spin
            sql: WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n
    """)
    episode = await play(path, ("spin", {}))
    assert (episode.status, episode.reward) == ("env_failure", None)


async def test_a_long_reply_is_cut_and_says_so(tracker, play):
    path = tracker("""
        limits: {observation_chars: 100}
        tools: [{name: dump, sql: SELECT * FROM issues}]
    """)
    (turn,) = (await play(path, ("dump", {}))).turns
    assert (turn.observation[100:], turn.truth) == ("\n[cut at 100 characters]", None)


@pytest.fixture
def notes(tracker, write):
    write(
        "twin.py",
        """
        from simrl import ToolError

        class Notes:
            def __init__(self, state):
                self.files = state.files

            def write_note(self, text):
                self.files["note.txt"] = text
                if not text:
                    raise ToolError("A note needs text.")
                return {"per_character": 1 / (len(text) - 1)}

            def read_note(self):
                return self.files.get("note.txt", "nothing")
        """,
    )
    return tracker("""
        twin: twin.py:Notes
        tools:
          - {name: write-note, parameters: {type: object, properties: {text: {type: string}}, required: [text]}}
          - {name: read_note}
    """)


async def test_a_python_twin_answers_beside_sql_tools(notes, play):
    episode = await play(notes, ("write-note", {"text": "abc", "stray": 1}), ("read_note", {}), LIST)
    assert [turn.observation for turn in episode.turns[:2]] == ['{"per_character": 0.5}', "abc"]
    assert ids(episode.turns[2]) == [1, 2, 3, 4, 5]


async def test_a_tool_error_is_an_observation_and_rolls_back(notes, play):
    episode = await play(notes, ("write-note", {"text": ""}), ("read_note", {}))
    assert [(t.observation, t.is_error) for t in episode.turns] == [("A note needs text.", True), ("nothing", False)]


async def test_a_bug_in_the_twin_is_an_environment_failure_at_its_line(notes, play):
    episode = await play(notes, ("write-note", {"text": "a"}))
    assert (episode.status, episode.reward) == ("env_failure", None)
    assert "twin.py:11: ZeroDivisionError" in episode.failure
