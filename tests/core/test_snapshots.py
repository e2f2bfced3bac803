import pytest

from simrl.core.snapshots import build_snapshot
from simrl.core.state import SqlError


@pytest.mark.parametrize(
    ("first", "ending"), [(None, "t.id; row 1 has no id, and may have been given this one"), (1, "failed: t.id")]
)
def test_a_repeated_key_points_to_an_earlier_row_that_had_none(first, ending):
    with pytest.raises(SqlError, match=f"row 2: UNIQUE .*{ending}$"):
        build_snapshot("", {"t": [{"id": first}, {"id": 1}]}, {})
