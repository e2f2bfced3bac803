import json

import pytest
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from simrl.core.documents import read_yaml
from simrl.core.files import BUNDLED
from simrl.scenario.json_schema import SCHEMA_FILE, scenario_schema
from tests.conftest import TRACKER

FILES = [
    path
    for pattern in ("scenarios/*.yaml", "scenarios/packs/*.yaml", "examples/*.yaml")
    for path in sorted(BUNDLED.glob(pattern))
    if not path.stem.endswith("_openapi")
]


@pytest.fixture(scope="module")
def editor():
    return Draft7Validator(scenario_schema())


def test_the_committed_schema_is_what_the_models_give(cli):
    assert SCHEMA_FILE.read_text() == cli("schema").out, "run: simrl schema > scenarios/scenario.schema.json"
    Draft7Validator.check_schema(json.loads(SCHEMA_FILE.read_text()))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_bundled_file_is_accepted(editor, path):
    assert best_match(editor.iter_errors(read_yaml(path))) is None


@pytest.mark.parametrize(
    "text",
    [
        "tools: tools.json",
        "tools: {from: tools.json, only: [a]}",
        "tools: [from: tools.json, {name: a, sql: SELECT 1}, {name: b, remove: true}]",
        "state: {tables: shop.db, world: lighthouses}",
        "state: {tables: {a: a.csv, b: {rows: 3, columns: {x: [1, 2], y: null}}, c: {rows: [1, 2]}}}",
        "state:\nperturbations:\nvars:",
        "perturbations: [Be terse., {include: flaky_api, tools: reads}, {name: a, effect: {page_size: 3}}]",
        "perturbations: [{name: a, executes: false, probability: {end: 0.5}}]",
        "vars: {a: [1], b: x, c: {range: [1, 2]}, d: {sql: SELECT 1}}",
        "twin: twin.py:Twin\ntasks: [{id: 1, generator: draw.py:draw}]",
        "real: {command: [serve, 8080], env: {A: {from_env: A}}, reset: wipe, snapshot: {name: dump}}",
    ],
)
def test_a_file_as_people_write_it_is_accepted(editor, write, text):
    assert best_match(editor.iter_errors(read_yaml(write("s.yaml", f"extends: base\n{text}")))) is None


@pytest.mark.parametrize(
    "text",
    [
        TRACKER.partition("tasks:")[0],
        TRACKER + "perturbatons: []",
        TRACKER.replace("sql: SELECT", "query: SELECT"),
        TRACKER.replace("equals: 0", "equal: 0"),
        TRACKER + "twin: twin.py",
        TRACKER + "vars: {a: {rnage: [1, 2]}}",
        TRACKER + "perturbations: [{name: a, probability: 30}]",
        TRACKER + "perturbations: [{name: a, effect: {kind: eror}}]",
        TRACKER + "perturbations: [{instruction: No name.}]",
    ],
    ids=range(9),
)
def test_a_mistake_is_flagged(editor, write, text):
    assert not editor.is_valid(read_yaml(write("s.yaml", text)))
