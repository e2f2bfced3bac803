"""The manual's pages as data, and stand-ins for the files and servers that its examples name."""

import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from benchmarks.twin_match import with_installed_server
from simrl import load_scenario
from tests.benchmark_records import record, save, verdict
from tests.runs.synthetic import write_experiment
from tests.staging import succeed
from tests.themes import ORCHARDS

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
_PROGRAM = re.compile(r"(\w+=\S+ )*(simrl|python3?|pytest|make|pip|npm|npx|ray|vllm|wandb|git|bash|sh|uvx?|docker) ")


@dataclass(frozen=True)
class Snippet:
    page: str
    language: str
    """A fenced block's, or `inline`."""
    text: str

    def __str__(self):
        return f"{Path(self.page).stem}: {' '.join(self.text.split())[:60]}"


@cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def blocks(*languages):
    fenced = (Snippet(page, t.info, t.content) for page in PAGES for t in tokens(page) if t.type == "fence")
    return [block for block in fenced if not languages or block.language in languages]


def inline_commands():
    """Each once, under the first page that has it."""
    found = {}
    for page in PAGES:
        for token in tokens(page):
            if token.type == "code_inline" and _PROGRAM.match(token.content):
                found.setdefault(token.content, Snippet(page, "inline", token.content))
    return list(found.values())


def commands(snippet):
    """A loop over seeds stands for its first turn."""
    text = re.sub(r"for seed in .*?; do (.*?) & done; wait", r"\1", re.sub(r"\\\n", " ", snippet.text))
    lines = (re.sub(r"(^|\s)#\s.*", "", line) for line in text.replace("$seed", "0").splitlines())
    return [" ".join(line.split()) for line in lines if line.strip()]


def links(page):
    return [
        token.attrs.get("href") or token.attrs["src"] for token in tokens(page) if token.type in ("link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them."""
    titles = (after.content for token, after in pairwise(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def any_model(request):
    """A scripted judge, author of themes, agent and world model in one."""
    if "final_evaluation" in json.dumps(request.messages):
        return verdict(5)
    if "Orchards" in request.last:
        return f"```yaml\n{ORCHARDS}```"
    return "Done." if "tools" in request.body else "It is empty.\n<predicted_observation>[]</predicted_observation>"


_SHOP = """\
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE suppliers (id INTEGER PRIMARY KEY, title TEXT, city TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, label TEXT, supplier INTEGER REFERENCES suppliers);
INSERT INTO suppliers VALUES (1, 'Brumel', 'Oslo'), (2, 'Tarvik', 'Lima');
INSERT INTO products VALUES (1, 'Kettle', 1), (2, 'Ladle', 2);
"""
_TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("list_issues", "delete_repo")]
_MCP_SERVER = f"""\
#!{sys.executable}
from mcp.server.mcpserver import MCPServer

server = MCPServer("stand-in")
server.tool(name="ping")(lambda: "pong")
server.run()
"""


def furnish(folder):
    """Puts in the folder whatever the examples take a reader to have."""
    first = {block.page: block.text for block in reversed(blocks("yaml"))}
    memory = with_installed_server(load_scenario("memory")).real.command
    texts = {
        "tracker.yaml": first["README.md"],
        "busy.yaml": first["docs/perturbations.md"],
        "parcels.yaml": first["docs/tutorials/train.md"],
        "throttled.yaml": first["docs/tutorials/perturbation.md"],
        "my.yaml": "extends: mcp_perturb",
        "my_server.yaml": "extends: mcp_perturb",
        "orchards.yaml": ORCHARDS,
        "scenarios/memory.yaml": json.dumps(
            {"extends": str(ROOT / "scenarios/memory.yaml"), "real": {"command": memory}}
        ),
        "tools.json": json.dumps(_TOOLS),
        "prices.csv": "item,price\npear,2\n",
        "server.py": "",
        "search_server.py": "",
        "bin/node": _MCP_SERVER,
        "bin/mcp-server-git": _MCP_SERVER,
        "widesearch.jsonl": json.dumps({"instance_id": "ws", "query": "Cities?", "evaluation": {"required": ["city"]}}),
        "gold/ws.csv": "city\nOslo\n",
        "Qwen-AgentWorld/prompts/mcp/judge_system_prompt.txt": "Judge the observation.",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    for program in (folder / "bin").iterdir():
        program.chmod(0o755)
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
        database.executescript(_SHOP)
    save(folder / "AgentWorldBench/mcp_test.jsonl", [record("a"), record("b")])
    succeed("record", "mcp_perturb", "--env", "grounded", "--episodes", 3, "--out", folder / "traces.jsonl")
    for name in ("chats.jsonl", "real.jsonl"):
        shutil.copy(folder / "traces.jsonl", folder / name)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "tests/formats/0.1/run/policy", folder / "runs/first/policy")
    for model in ("small", "large"):
        shutil.copytree(folder / "runs/first/policy", folder / "models" / model)
    for experiment in ("tracker", "search", "parcels"):
        write_experiment(folder / "runs" / experiment, {"controlled": 0.9, "real": 0.3}, seeds=(0,))
    return folder
