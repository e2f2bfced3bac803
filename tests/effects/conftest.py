import pytest


@pytest.fixture
def under(tracker):
    """under(entry, ..., more=YAML) is the path of the tracker with those perturbations."""
    return lambda *entries, more="": tracker(more + "\nperturbations:\n" + "".join(f"  - {e}\n" for e in entries))
