"""Runs the commands and examples of the README, CONTRIBUTING.md and docs/, and follows their links.

A new one is picked up by itself. It may need a stand-in, below or in tests/manual.py, or a line in NOT_RUN.
"""

import io
import json
import os
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

from simrl.core.documents import read_yaml
from simrl.scenario.perturbation import Perturbation
from simrl.scenario.real import RealPython, RealSearch, Search
from simrl.worlds.columns import Column
from simrl.worlds.theme import Listing, PageTemplate, QuestionTemplate, Table, Theme
from tests.manual import PAGES, ROOT, anchors, any_model, blocks, commands, furnish, inline_commands, links, tokens
from tests.real_servers import official

NOT_RUN = {
    r"^(pip|npm) install|pre-commit install": "installs packages",
    r"^make ": "installs, trains or runs this suite; the target must exist",
    r"^python benchmarks/": "takes minutes; the script must import, and have those flags",
    r"^simrl serve .*--openenv": "serves until it is stopped; tests/cli/test_serve_openenv.py runs it",
    r"web_shop --env real": "npx downloads the server; tests/scenarios/test_web_shop.py plays it",
    r"^pytest ": "part of this suite; the file must exist",
    r"^ray |ray[.-]address": "needs a cluster",
    r"^vllm |--gpus-per-node": "needs GPUs",
    r"^wandb |^export \w+_KEY=|--token-env": "needs a key",
}
RUN_ELSEWHERE = {
    ("docs/walkthrough.md", "sh"): "tests/test_walkthrough.py",
    ("docs/python-api.md", "python"): "tests/test_python_api.py",
    ("docs/openenv.md", "python"): "tests/cli/test_serve_openenv.py",
    ("docs/scenario-python.md", "python"): "tests/scenario/test_reference.py",
}
PLACEHOLDERS = {
    r"\b(SCENARIO|S)\b": "mcp_perturb",
    r"\bTHEME\b|\bWORLD\b": "tiny_fleet",
    r"\bSENTENCE\b": "Orchards.",
    r"\bCOMMAND\b": "node server.js",
    r"\bDIR\.\.\.": "runs/tracker",
    r"\bTASKS --gold DIR": "widesearch.jsonl --gold gold",
    r"--traces FILE": "--traces traces.jsonl",
    r"--openapi FILE": "--openapi examples/shop_openapi.yaml",
    r"--tools FILE": "--tools tools.json",
    r"--out FILE": "--out new.yaml",
    r"\bMODEL\b": "scripted",
    r"policy\.model=NAME": "policy.model=models/small",
}
_BRIEF_STAGE = "--steps 1 --batch 2 --test-size 0"
APPENDED = {
    "python -m simrl.run": "eval.tasks=2",
    "simrl check": "--seeds 2",
    "simrl eval": "--tasks 1 --tries 1 --per-perturbation 0 --max-tokens 8",
    "simrl expand": "--count 8",
    "simrl generate": "--count 2",
    "simrl export": "--tasks 8 --test-tasks 2",
    "simrl play .*--env llm": "--condition clean",  # The scripted model shows no fault.
    "simrl record": "--episodes 2",
    "simrl world build": "--count 1",
    "simrl wm cpt": _BRIEF_STAGE,
    "simrl wm sft": _BRIEF_STAGE,
    "simrl wm gspo": f"{_BRIEF_STAGE} --group-size 2 --max-tokens 8",
}
"""Flags that keep the work small. The last of a flag's values wins."""
SERVER = re.compile(r"\bURL\b|https?://[^\s\"',\]]+")
MENTION = re.compile(r"(simrl (?:(?:world|wm|bench) )?[a-z]+)((?: --[\w-]+(?: [\w/]+)?)*)")
"""Inline, a command with no argument only names it, or some of its flags."""


def is_mention(snippet):
    return snippet.language == "inline" and MENTION.fullmatch(snippet.text)


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def examples(*languages):
    return [block for block in blocks(*languages) if (block.page, block.language) not in RUN_ELSEWHERE]


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=str)


SCRIPTS = [snippet for snippet in examples("sh") + inline_commands() if not is_mention(snippet)]
COMMANDS = list(dict.fromkeys(command for script in SCRIPTS for command in commands(script)))


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    return furnish(tmp_path_factory.mktemp("manual"))


@pytest.fixture
def shell(furnished, tmp_path, monkeypatch, capsys, cli, serve):
    """shell(command) runs it in this process, on the stand-ins. It must succeed, and what it printed is returned."""
    monkeypatch.chdir(shutil.copytree(furnished, tmp_path / "reader"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def dry_run(overrides):
        monkeypatch.setattr("sys.argv", ["run", *overrides, "dry_run=true"])
        import_module("simrl.run").main()
        printed = capsys.readouterr().out
        assert "The dry run found no fault" in printed
        return printed

    def simrl(arguments):
        if "memory" in arguments:
            official("memory")  # It skips where the server is not installed.
        if arguments[0] == "record":  # Other examples take its output as given.
            Path(arguments[arguments.index("--out") + 1]).unlink(missing_ok=True)
        if arguments[0] == "init":
            os.environ["PATH"] = f"{furnished / 'bin'}{os.pathsep}{os.environ['PATH']}"
        typed = b"list_issues label=bug\nanswer Done.\n" if arguments[0] == "play" else b""
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
        result = cli(*arguments)
        assert result.code == 0 and "Warning" not in result.err, result.err
        assert "environment failed" not in result.out
        return result.out

    def shell(command):
        for placeholder, stand_in in PLACEHOLDERS.items():
            command = re.sub(placeholder, stand_in, command)
        command = SERVER.sub(lambda _: serve(any_model).url, command).partition(" > ")[0]
        flags = " ".join(flags for start, flags in APPENDED.items() if re.match(start, command))
        with patch.dict(os.environ):
            match shlex.split(f"{command} {flags}"):
                case ["python", "-m", "simrl.run", *overrides]:
                    return dry_run(overrides)
                case ["simrl", *arguments]:
                    return simrl(arguments)
        pytest.fail(f"nothing here can run {command!r}; teach it to, or add it to NOT_RUN")

    return shell


@pytest.mark.slow
@each("script", [script for script in SCRIPTS if any(map(is_run, commands(script)))])
def test_a_documented_command_runs(script, shell):
    for command in filter(is_run, commands(script)):
        shell(command)


@each("mention", list(filter(is_mention, inline_commands())))
def test_a_command_that_is_only_named_exists(mention, cli):
    name, flags = MENTION.fullmatch(mention.text).groups()
    result = cli(*name.split()[1:], "--help")
    assert result.code == 0 and set(re.findall(r"--[\w-]+", flags)) <= set(result.out.replace(",", " ").split())


@each("command", [command for command in COMMANDS if not is_run(command) and re.match("make|py|simrl", command)])
def test_what_cannot_be_run_here_exists(command, cli):
    match shlex.split(command):
        case ["make", *targets]:
            assert set(targets) <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
        case ["python", script, *arguments] if script.startswith("benchmarks/"):
            source = (ROOT / script).read_text(encoding="utf-8")
            assert [flag for flag in arguments if flag.startswith("--") and f'"{flag}"' not in source] == []
        case ["pytest", *_, path]:
            assert (ROOT / path.partition("::")[0]).exists()
        case ["simrl", *arguments]:
            assert cli(*arguments, "--help").code == 0
        case _:
            pytest.fail("nothing of this command is checked")


@pytest.mark.slow
@each("script", sorted(path.stem for path in ROOT.glob("benchmarks/*.py")))
def test_a_benchmark_imports(script, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    with patch.dict(os.environ):
        assert import_module(script).__doc__


_BASE = """\
tools: [{name: list_issues}]
state: {tables: {issues: [{id: 1}], phones: [{name: Nova, price: 300, maker: Orla}]}}
vars: {maker: Orla}
tasks: [{id: list, prompt: List the issues., checks: [{called: list_issues}]}]
"""


@pytest.mark.slow
@each("block", examples("yaml"))
def test_a_yaml_example_is_valid(block, shell):
    """A fragment is laid over a scenario, at the place where its keys belong."""
    Path("base.yaml").write_text(_BASE)
    (path := Path("example.yaml")).write_text(block.text, encoding="utf-8")
    if schema := re.fullmatch(r"# yaml-language-server: \$schema=(.*)\n", block.text):
        assert f"simrl schema > {schema[1]}" in COMMANDS
        return
    keys = read_yaml(path)
    if block.page == "docs/incidents.md":
        path.write_text(json.dumps({"extends": str(ROOT / "examples/refunds.yaml"), "perturbations": keys}))
        assert "verified" in shell("simrl check example.yaml")
    elif "experiment" in keys:
        Path("conf/experiment").mkdir(parents=True)
        path.rename("conf/experiment/example.yaml")
        shell("python -m simrl.run --config-dir conf +experiment=example")
    elif "actions" in keys:
        shell("simrl generate --from example.yaml --out generated")
    elif "pages" in keys:
        assert shell("simrl world show example.yaml --question 1")
    elif "version" in keys and "tasks" not in keys and "extends" not in keys:
        base = "parcels.yaml" if block.page.startswith("docs/tutorials") else "mcp_perturb"
        shell(f"simrl check {base} --perturbations example.yaml")
    else:
        base = "search_fictional" if "search" in keys.get("real", ()) else "base.yaml"
        if "effect" in keys:
            path.write_text(json.dumps({"extends": base, "perturbations": [{"name": "example", **keys}]}))
        elif "checks" in keys:
            path.write_text(json.dumps({"extends": base, "tasks": [{"id": "list", **keys}]}))
        elif "extends" not in keys and not {"tools", "tasks"} <= set(keys):
            path.write_text(f"extends: {base}\n{block.text}", encoding="utf-8")
        printed = shell("simrl check example.yaml")
        assert "solution:" not in block.text or "unverified" not in printed


@each("block", examples("python"))
def test_a_python_example_runs(block):
    exec(block.text, {})


@pytest.mark.slow
@each("block", examples("jinja"))
def test_a_template_compiles(block, shell):
    Path("own.j2").write_text(block.text, encoding="utf-8")
    Path("own.yaml").write_text("extends: mcp_perturb\ntemplate: own.j2")
    printed = shell("simrl compile own.yaml")
    assert [line for line in block.text.splitlines() if "{" not in line and line not in printed] == []


@pytest.mark.slow
@each("block", examples("json"))
def test_an_mcp_clients_configuration_starts_a_server(block, shell):
    for server in json.loads(block.text)["mcpServers"].values():
        shell(shlex.join([server["command"], *server["args"]]))


def test_no_block_and_no_example_is_passed_over():
    unknown = [
        block for block in blocks() if block.language not in ("sh", "yaml", "python", "jinja", "json", "text", "")
    ]
    unlabelled = [
        block for block in blocks("", "text") if re.search(r"^(simrl|python|make) ", block.text, re.MULTILINE)
    ]
    assert unknown + unlabelled == []
    assert [test for (page, _), test in RUN_ELSEWHERE.items() if page not in (ROOT / test).read_text()] == []
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert [path.name for path in ROOT.glob("examples/*.*") if path.name not in tests] == []


KEYS = {
    "docs/perturbations.md": (Perturbation,),
    "docs/real-servers.md": (RealSearch, RealPython),
    "docs/real-search.md": (Search,),
    "docs/themes.md": (Theme, Table, Column, PageTemplate, Listing, QuestionTemplate),
}


@each("page", KEYS)
def test_a_page_has_every_key_of_its_format(page):
    code = " ".join(token.content for token in tokens(page) if token.type in ("code_inline", "fence"))
    keys = {field.alias or name for model in KEYS[page] for name, field in model.model_fields.items()}
    assert keys - set(re.findall(r"\w+", code)) == set()


@each("page", PAGES)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target.resolve()))

    assert [link for link in links(page) if "://" not in link and not leads_somewhere(link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {link.partition("#")[0] for link in links("README.md")}
