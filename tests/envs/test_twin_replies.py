import pytest

FIRST = "SELECT 1 AS id, 'bug' AS label UNION SELECT 2, 'docs'"


@pytest.mark.parametrize(
    ("reply", "sql", "observation", "is_error"),
    [
        ("row", FIRST, '{"id": 1, "label": "bug"}', False),
        ("value", FIRST, "1", False),
        ("value", "SELECT json_object('ok', json('true'))", '{"ok":true}', False),
        ("row", "SELECT 1 WHERE 0", "not found", True),
        ("value", "SELECT 1 WHERE 0", "not found", True),
    ],
)
async def test_sql_can_answer_with_one_row_or_one_value(tracker, play, reply, sql, observation, is_error):
    (turn,) = (await play(tracker(f'tools: [{{name: one, reply: {reply}, sql: "{sql}"}}]'), ("one", {}))).turns
    assert (turn.observation, turn.is_error) == (observation, is_error)
