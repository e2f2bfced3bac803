from dataclasses import replace

from simrl.runs.faults import impacts, worst
from simrl.runs.grids import grids
from tests.runs.synthetic import episode


def measured(**conditions):
    """Each condition has, for each of 20 tasks, its success and the fault that fired."""
    played = {
        name.replace("only_", "only:"): [
            replace(episode(task, outcome(task)[0]), perturbations=outcome(task)[1:]) for task in range(20)
        ]
        for name, outcome in conditions.items()
    }
    return impacts(grids([played], {}))


def test_a_fault_counts_only_where_it_fired_and_one_that_never_did_comes_last():
    found = measured(
        clean=lambda task: (True,),
        only_idle=lambda task: (True,),
        only_mild=lambda task: (task > 4, "mild"),
        only_timeout=lambda task: (False, "timeout") if task < 7 else (True,),
        heldout=lambda task: (False, "timeout"),
    )
    assert [(name, own.succeeded, own.fired, own.held_out) for name, own in found.items()] == [
        ("timeout", 0, 7, True),
        ("mild", 15, 20, False),
        ("idle", 0, 0, False),
    ]
    assert worst(found) == "timeout"


def test_no_fault_is_blamed_for_one_episode_or_for_tasks_that_fail_anyway():
    def perturbed(task):
        return (False, "hard") if task < 6 else (False, "rare") if task == 6 else (task > 12, "common")

    found = measured(clean=lambda task: (task >= 6,), perturbed=perturbed)
    assert (list(found), worst(found)) == (["hard", "rare", "common"], "common")
    assert worst(measured(clean=lambda task: (False,), perturbed=lambda task: (False, "any"))) is None
