import ast
import json
from pathlib import Path

import pytest
from rich.table import Table
from rich.text import Text

import simrl
from simrl.core.console import out, say

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b31m\u202eb"


def is_inert(text):
    return not set(text) & set("\x1b\x07\x9b\u202e")


def test_no_text_table_or_title_acts_on_the_terminal(capsys):
    table = Table(HOSTILE, title=HOSTILE)
    table.add_row(Text(HOSTILE))
    out.print(HOSTILE, Text(HOSTILE), table)
    shown = capsys.readouterr().out
    assert is_inert(shown) and "a\\x1b]0;title" in shown


def test_json_is_inert_and_reads_back_the_same(capsys):
    say(json.dumps([HOSTILE, "\\\x7f é"], ensure_ascii=False))
    shown = capsys.readouterr().out
    assert is_inert(shown) and json.loads(shown) == [HOSTILE, "\\\x7f é"]


@pytest.mark.parametrize("command", ["compile", "compile --json", "play --calls calls.jsonl --json"])
def test_a_scenarios_text_does_not_act_on_the_terminal(cli, tracker, write, monkeypatch, command):
    text = json.dumps(HOSTILE)
    path = tracker(f"name: {text}\ndescription: {text}\ntasks: [{{id: close, checks: [answer: {{equals: {text}}}]}}]")
    monkeypatch.chdir(write("calls.jsonl", json.dumps({"name": HOSTILE})).parent)
    name, *options = command.split()
    result = cli(name, path, *options)
    assert result.code == 0 and "]0;title" in result.out and is_inert(result.out + result.err)


def test_results_are_printed_with_say_and_never_with_print():
    # What runs inside the sandbox prints to simrl, and not to a terminal.
    paths = (path for path in Path(simrl.__file__).parent.rglob("*.py") if path.parent.name != "inside")
    sources = {path: path.read_text(encoding="utf-8") for path in paths}
    bare = [
        f"{path}:{node.lineno}"
        for path, source in sources.items()
        for node in (ast.walk(ast.parse(source)) if "print(" in source else ())
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
        if all(keyword.arg != "file" for keyword in node.keywords)
    ]
    assert bare == []
