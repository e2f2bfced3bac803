"""What a scenario carries to a machine that does not have its folder."""

import pickle
import shutil
import subprocess
import sys

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.core.files import BUNDLED
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

SCENARIO = """
tools: [{name: greet}]
twin: twin.py:Twin
tasks: [{id: greet, prompt: Greet., checks: [{called: greet}]}]
"""
TWIN = """
import words.long
from . import shared as again

class Twin:
    def __init__(self, state): ...

    def greet(self):
        from shared import NAME
        return f"{words.long.GREETING}, {NAME} {again.NAME}"
"""


def sent_away(path):
    """The scenario as a worker gets it, with its folder gone."""
    sent = pickle.dumps(load_scenario(path))
    shutil.rmtree(path.parent)
    return pickle.loads(sent)


async def greeting(scenario):
    async with EnvironmentSpec(scenario).opened() as environment:
        return await run_episode(environment, ScriptedAgent(Script((Call("greet", {}),))), make_task(scenario))


@pytest.fixture
def greeter(write):
    def greeter(folder, shared):
        write(f"{folder}/twin.py", TWIN)
        write(f"{folder}/shared.py", shared)
        write(f"{folder}/words/__init__.py", "")
        write(f"{folder}/words/short.py", "HELLO = 'Grüß dich'")
        write(f"{folder}/words/long.py", "import shared\nfrom .short import HELLO as GREETING")
        write(f"{folder}/unused.py", "raise SystemExit")
        return write(f"{folder}/s.yaml", SCENARIO)

    return greeter


async def test_each_twin_takes_its_own_neighbours_along(greeter):
    ann, bob = (sent_away(greeter(name, f"NAME = {name!r}")) for name in ("ann", "bob"))
    replies = [(await greeting(scenario)).turns[0].observation for scenario in (ann, bob)]
    assert replies == ["Grüß dich, ann ann", "Grüß dich, bob bob"]
    assert sorted(ann.twin.modules) == ["shared.py", "words/__init__.py", "words/long.py", "words/short.py"]
    assert ann.fingerprint() != bob.fingerprint()
    assert "shared" not in sys.modules


@pytest.mark.parametrize(("shared", "cause"), [("\nNAME = 1 / 0", "ZeroDivisionError"), ("\nNAME = (", "SyntaxError")])
def test_a_mistake_in_a_neighbour_is_shown_at_its_own_line(greeter, shared, cause):
    with pytest.raises(InputError, match=rf"shared\.py:2: {cause}"):
        load_scenario(greeter("a", f"# A comment.{shared}"))


@pytest.mark.parametrize("command", ["../servers/main.py", "-m, local"])
def test_a_server_runs_from_a_copy_where_its_folder_is_missing_or_differs(write, tmp_path, command):
    program = "import shared\nprint(shared.NAME, open('data/a b.txt').read())"
    for name in ("servers/main.py", "scenario/local/__main__.py"):
        write(f"project/{name}", program)
    write("project/scenario/local/__init__.py", "")
    modules = [write(f"project/{folder}/shared.py", "NAME = 'first'") for folder in ("servers", "scenario")]
    write("project/scenario/data/a b.txt", "data")
    write("project/scenario/.env", "KEY=secret")
    text = f"extends: mcp_perturb\nreal: {{command: [python, {command}], files: [data]}}"
    real = pickle.loads(pickle.dumps(load_scenario(write("project/scenario/s.yaml", text)))).real

    def output(scratch):
        folder = real.sources.placed(tmp_path / scratch)
        return subprocess.check_output([sys.executable, "-S", *real.command[1:]], cwd=folder, text=True)

    assert real.sources.placed(tmp_path / "unused") == tmp_path / "project/scenario"
    for module in modules:
        module.write_text("NAME = 'edited'")
    assert output("edited") == "first data\n"
    shutil.rmtree(tmp_path / "project")
    assert output("missing") == "first data\n"
    assert ".env" not in real.sources.files


@pytest.mark.parametrize(
    ("pattern", "cause"), [("nothing/*", "names no file"), ("/", "names no file"), ("", "empty"), ("*.bin", "64 MiB")]
)
def test_files_that_cannot_be_carried_are_refused_at_their_line(write, tmp_path, pattern, cause):
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(InputError, match=rf"s\.yaml:3: .*{cause}"):
        load_scenario(write("s.yaml", f"extends: mcp_perturb\nreal:\n  files: ['{pattern}']"))


async def test_a_world_and_a_table_need_no_file_once_loaded(write, tmp_path):
    write("world/fleet.yaml", (BUNDLED / "fictional_worlds/tiny_fleet.yaml").read_text())
    world = sent_away(write("world/s.yaml", "extends: search_fictional\nstate: {world: fleet.yaml}"))
    write("table/issues.csv", "id,label\n1,bug\n")
    text = """
        tools: [{name: greet, sql: SELECT label FROM issues}]
        state: {tables: {issues: issues.csv}}
        tasks: [{id: greet, prompt: Greet., checks: [{called: greet}]}]
    """
    assert "bug" in (await greeting(sent_away(write("table/s.yaml", text)))).turns[0].observation

    task = pickle.loads(pickle.dumps(make_task(world, seed=41)))
    async with EnvironmentSpec(world).opened() as environment:
        assert (await run_episode(environment, ScriptedAgent(task.solution), task.under(()))).grade.success
