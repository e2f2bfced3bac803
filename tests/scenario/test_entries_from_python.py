import pytest

from simrl import InputError, load_scenario

STOCK = """
    print("loading")

    def tools():
        for name in ("count", "restock", "burn"):
            hints = {"readOnlyHint": name == "count"}
            yield {"name": name, "parameters": {"type": "dict", "properties": {}}, "annotations": hints}

    def tasks():
        return [{"id": item, "prompt": f"Count the {item}.", "tools": ("count",)} for item in ("pears", "figs")]

    class Stock:
        def reset(self, task): self.calls = 0
        def call(self, call): self.calls += 1
        def grade(self, answer): return self.calls == 1

    def broken(): return 1 / 0
    def empty(): return []
    def words(): return "pears"
    def sets(): return [{"id": {1}}]
    def twice(): return tasks() * 2
    def misspelt(): return [{"id": "a", "promt": "Count."}]
"""


@pytest.fixture
def stock(write):
    write("stock.py", STOCK)
    text = """
        tools: {{from: "stock.py:{tools}", exclude: [burn]}}
        tasks: [{{from: "stock.py:{tasks}"}}{amended}]
        real: {{python: "stock.py:Stock", offline: {offline}}}
    """
    usual = {"tools": "tools", "tasks": "tasks", "amended": "", "offline": "true"}
    return lambda **changes: write("stock.yaml", text.format(**usual | changes))


def test_tools_and_tasks_from_functions_are_imported_as_from_files(stock):
    scenario = load_scenario(stock(amended=", {id: figs, split: test}"))
    assert [(tool.name, tool.read_only) for tool in scenario.tools] == [("count", True), ("restock", False)]
    assert scenario.tools[0].parameters["type"] == "object"
    assert [(task.id, task.split) for task in scenario.tasks] == [("pears", None), ("figs", "test")]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"tasks": "broken"}, "stock.py:16: ZeroDivisionError"),
        ({"tools": "broken"}, "stock.py:16: ZeroDivisionError"),
        ({"tasks": "task"}, "did you mean 'tasks'"),
        ({"tasks": "empty"}, "stock.yaml:2: empty must give a list of one or more mappings"),
        ({"tools": "words"}, "stock.yaml:1: words must give a list of one or more mappings"),
        ({"tasks": "sets"}, "stock.yaml:2: sets must give only JSON data"),
        ({"tasks": "twice"}, "'pears'"),
        ({"tasks": "misspelt"}, "did you mean 'prompt'"),
    ],
)
def test_a_mistake_in_the_function_is_named(stock, changes, said):
    with pytest.raises(InputError) as error:
        load_scenario(stock(**changes))
    assert said in str(error.value) and "must not be empty" not in str(error.value)


def test_only_a_backend_that_is_offline_answers_in_simulation(stock, write, cli):
    calls = write("calls.jsonl", '{"name": "count"}')
    assert cli("play", stock(), "--calls", calls, "--json").json["reward"] == 1
    refused = cli("play", stock(offline="false"), "--calls", calls)
    assert refused.code == 2 and "--env real" in refused.err
