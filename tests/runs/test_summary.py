from simrl.core.console import out
from simrl.core.episode import Episode, Grade
from simrl.runs.store import Batch
from simrl.runs.summary import closing_notes, closing_table, results


def evaluation(*episodes):
    played = [
        Episode("t", seed, "", "done", (), grade=grade, perturbations=fired, scenario="s")
        for seed, (grade, fired) in enumerate(episodes)
    ]
    return results([Batch("after", 1, "grounded", "perturbed", played)], "grounded")


def test_a_run_reports_outcomes_success_where_each_fault_fired_and_its_distinct_tasks():
    won = Grade(1, True, false_success=False, repeated_writes=0)
    lied = Grade(0, False, false_success=True, repeated_writes=2)
    summary = {
        **dict.fromkeys(("scenario", "arm", "seed", "steps", "training_environment", "evaluated_on"), "x"),
        "tasks": "evaluated on test tasks",
        "test_tasks": 4,
        "distinct_tasks": 3,
        "before": evaluation((lied, ())),
        "after": evaluation((won, ()), (won, ()), (won, ("busy",)), (lied, ("busy",))),
    }
    scores = summary["after"]["perturbed"]
    assert scores.items() >= {"success": 0.75, "false_success": 0.25, "repeated_writes": 0.25, "gave_up": 0}.items()
    assert scores["when_fired"] == {"busy": {"fired": 0.5, "episodes": 2, "success": 0.5}}

    with out.capture() as table:
        out.print(closing_table(summary))
    assert "wherebusyfired│-│0.50│2" in table.get().replace(" ", "")
    notes = " ".join(closing_notes(summary))
    assert "false success 25.0% (before: 100.0%)" in notes and "3 distinct among the 4 drawn" in notes
