import pytest

from simrl import Observation
from simrl.envs.structured import with_structured_data


@pytest.mark.parametrize(
    ("text", "structured"),
    [
        ("plain words", {"result": "plain words"}),
        ("7", {"result": 7}),
        ('[\n  {"id": 1}\n]', {"parts": [{"id": 1}]}),
        ('{\n "id": 1\n}\n{\n "id": 2\n}', {"result": [{"id": 1}, {"id": 2}]}),
        ("a\nb", {"result": ["a", "b"]}),
        ("Deleted", {"success": True, "message": "Deleted"}),
        ('{"id": 1, "by": "a"}', {"id": 1}),
        ("[image: image/png, 3 bytes]", {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}),
    ],
)
def test_data_that_the_text_gives_is_not_shown_twice(text, structured):
    assert with_structured_data(Observation(text, structured=structured)).text == text


@pytest.mark.parametrize(
    ("text", "structured", "added"),
    [
        ("Found 2 parts.", {"parts": [2]}, '{"parts": [2]}'),
        ("Checked.", {"free": True}, '{"free": true}'),
        ("Sent.", {"success": False}, '{"success": false}'),
        ("Nothing more.", {"parts": []}, '{"parts": []}'),
        ("The page", {"content": "The page", "next": "p2"}, '{"next": "p2"}'),
        ('{"count": 1}', {"count": 1, "parts": ["é"]}, '{"parts": ["é"]}'),
        ("1", {"count": 1, "more": True}, '{"more": true}'),
    ],
)
def test_data_beside_a_summary_is_shown(text, structured, added):
    for is_error in (False, True):
        assert with_structured_data(Observation(text, is_error, structured)).text == f"{text}\n{added}"


async def test_a_twin_shows_it_as_its_server_would(tracker, write, play):
    twin = "class T:\n  def __init__(self, state): pass\n  def find(self): return Observation('One.', False, {'id': 4})"
    write("twin.py", f"from simrl import Observation\n{twin}")
    episode = await play(tracker("twin: twin.py:T\ntools: [{name: find}]"), ("find", {}))
    assert episode.turns[0].observation == 'One.\n{"id": 4}'
