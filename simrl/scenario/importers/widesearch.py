"""WideSearch's own task files, as a scenario's test tasks."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from simrl.core.calls import json_or_text
from simrl.core.documents import located
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import read_json_lines
from simrl.core.tables import read_csv
from simrl.core.validation import Name, validate
from simrl.scenario.gold import Evaluation
from simrl.scenario.importers.starter import as_yaml


class _Record(BaseModel):
    instance_id: Name
    query: Name
    evaluation: Annotated[Evaluation, BeforeValidator(lambda v: json_or_text(v) if isinstance(v, str) else v)]
    """The published file holds it as JSON text."""


def scenario_text(tasks: list[dict[str, Any]]) -> str:
    """A scenario that trains as `search_fictional_full` does, and has these tasks for its tests."""
    lines = map(as_yaml, [{"id": "unseen", "remove": True}, *tasks])
    return "version: 1\nextends: search_fictional_full\ntasks:\n" + "".join(f"  - {line}\n" for line in lines)


def widesearch_tasks(path: Path, gold: Path, scenario_folder: Path) -> list[dict[str, Any]]:
    """From JSON Lines of `instance_id`, `query` and `evaluation`, and a folder with a CSV file for each id."""
    tasks: dict[str, dict[str, Any]] = {}
    problems: list[Problem] = []
    for place, line in read_json_lines(path):
        try:
            record = validate(_Record, located(line, place), place)
            table = gold / f"{record.instance_id}.csv"
            if record.instance_id in tasks:
                raise InputError.at(place, f"there is already a task {record.instance_id!r}")
            if table.parent != gold or not table.is_file():
                raise InputError.at(place, f"there is no gold table {table.name!r} in {str(gold)!r}")
            record.evaluation.completed(read_csv(table))
        except ValueError as error:
            problems.append(Problem(str(error), place))
        except InputError as error:
            problems += error.problems
        else:
            rows = os.path.relpath(table.resolve(), scenario_folder.resolve())
            check = {"table": {"rows": rows, **record.evaluation.model_dump(mode="json", exclude_unset=True)}}
            task = {"id": record.instance_id, "split": "test", "prompt": record.query, "checks": [check]}
            tasks[record.instance_id] = task | {"state": {"world": None}}
    if problems or not tasks:
        raise InputError(*problems[:20] or [Problem("the file has no tasks", Place(str(path)))])
    return list(tasks.values())
