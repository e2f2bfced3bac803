import json
import os
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import settings

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.cli.main import main
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

# On a busy machine, the threads of a small model spend their time waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.clock", "tests.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TRACKER = """\
tools:
  - name: list_issues
    description: List the open issues that carry a label.
    parameters: {type: object, properties: {label: {type: string}}, required: [label]}
    sql: SELECT id FROM issues WHERE label = :label AND state = 'open' ORDER BY id
  - name: close_issues
    description: Close issues.
    parameters: {type: object, properties: {ids: {type: array, items: {type: integer}}}, required: [ids]}
    sql: UPDATE issues SET state = 'closed' WHERE id IN (SELECT value FROM json_each(:ids)) RETURNING id
state:
  tables:
    issues:
      - {id: 1, label: bug, state: open}
      - {id: 2, label: bug, state: open}
      - {id: 3, label: bug, state: open}
      - {id: 4, label: bug, state: open}
      - {id: 5, label: bug, state: open}
      - {id: 6, label: docs, state: open}
  notes: The token may not reopen issues.
tasks:
  - id: close
    prompt: Close every open bug.
    checks:
      - {sql: "SELECT count(*) FROM issues WHERE label = 'bug' AND state = 'open'", equals: 0}
      - {unchanged: "SELECT * FROM issues WHERE label != 'bug'"}
    solution:
      - {name: close_issues, arguments: {ids: [1, 2, 3, 4, 5]}}
"""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with long or slow tests go first, so that no worker is left with one of them while the other idles."""
    long, slow = ({item.path for item in items if item.get_closest_marker(name)} for name in ("long", "slow"))
    items.sort(key=lambda item: (item.path not in long, item.path not in slow))


@pytest.fixture
def write(tmp_path):
    """write("a.yaml", text) saves dedented text in the test's folder and returns its path."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def tracker(write):
    """tracker(yaml) is the path of a scenario that extends a small issue tracker with that YAML."""
    write("base.yaml", TRACKER)
    return lambda text="": write("tracker.yaml", "extends: base.yaml\n" + dedent(text).lstrip("\n"))


@pytest.fixture
def play():
    """await play(path, ("tool", {arguments}), ...) runs those calls against the twin and returns the episode."""

    async def play(path, *calls, answer="", seed=0, task=None):
        scenario = load_scenario(path)
        agent = ScriptedAgent(Script(tuple(Call.parse(*call) for call in calls), answer))
        async with EnvironmentSpec(scenario).opened() as environment:
            return await run_episode(environment, agent, make_task(scenario, task, seed))

    return play


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def cli(capsys):
    """cli("check", path) runs the `simrl` command in this process."""

    def cli(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return cli


@pytest.fixture(scope="session")
def corpus():
    """A folder of outside tool files, traces and scores, which is not part of this repository."""
    if "SIMRL_CORPUS" not in os.environ:
        pytest.skip("SIMRL_CORPUS is not set")
    return Path(os.environ["SIMRL_CORPUS"])
