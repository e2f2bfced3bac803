"""The shop in a real browser, as an MCP server: `python browser.py DATABASE PLAYWRIGHT_MCP_COMMAND...`.

Playwright's MCP server drives Chromium. This one turns the scenario's actions into Playwright's calls, and
Playwright's snapshots into the page that a world model would write, so that a policy sees one format in both.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import shop
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from ruamel.yaml import YAML

ORIGIN = "https://shop.example"
CHROMIUM_FLAGS = [
    # Chromium's own requests do not pass through route.js. They all go to a proxy whose name it cannot resolve.
    # Without the proxy, it would answer a name that fails by probing public DNS servers.
    "--proxy-server=http://nowhere.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ^NOTFOUND",  # With ~NOTFOUND, it still checks whether IPv6 has a route.
    "--disable-quic",
]
ELEMENT = re.compile(r'(?P<role>\w+)(?: (?P<name>".*"|/.*/))?(?P<marks>(?: \[[^\]]*\])*)')
FIELDS = ("textbox", "searchbox", "spinbutton", "combobox")
STATES = ("disabled", "checked", "selected", "expanded")

Line = tuple[int, str, str | None]
"""An element's depth, its words, and Playwright's reference to it."""


def lines(nodes: list[Any], depth: int, parent: str | None = None) -> Iterator[Line]:
    """From Playwright's snapshot, in which a node is `role "name" [marks]`, perhaps with a text or children."""
    for node in nodes:
        ((head, content),) = node.items() if isinstance(node, dict) else [(node, "")]
        if not (element := ELEMENT.fullmatch(head)):
            continue  # A property, such as /url.
        role, name, marks = element["role"], element["name"] or "", element["marks"]
        name = json.loads(name) if name.startswith('"') else name
        reference = found[1] if (found := re.search(r"\[ref=(\w+)\]", marks)) else parent
        text, children = ("", content) if isinstance(content, list) else (content, [])
        if role == "generic" and not (name or text):
            yield from lines(children, depth, reference)
            continue
        words = f"{role} {name!r} value={text!r}" if role in FIELDS else f"{role} {name or text!r}"
        words = re.sub("^(text|generic) ", "StaticText ", words)
        yield depth, " ".join([words, *(state for state in STATES if f"[{state}]" in marks)]), reference
        yield from lines(children, depth + 1, reference)


class Browser:
    """An action that fails answers with one line that starts with "Error: "."""

    def __init__(self, playwright: Client) -> None:
        self._playwright = playwright
        self._elements: dict[str, Line] = {}

    async def goto(self, url: str) -> str:
        try:
            parts = urlsplit(url)
        except ValueError:
            return f"Error: {url!r} is not a URL."
        # Also file:, chrome: and javascript:, which are no requests, and so would get past route.js.
        if f"{parts.scheme}://{parts.netloc.lower()}" != ORIGIN:
            return f"Error: {url!r} cannot be reached. This browser opens only {ORIGIN}."
        return await self._act("browser_navigate", url=parts.geturl())

    async def click(self, bid: str) -> str:
        return self._obstacle(bid) or await self._act("browser_click", target=self._elements[bid][2])

    async def fill(self, bid: str, value: str) -> str:
        return self._obstacle(bid) or await self._act("browser_type", target=self._elements[bid][2], text=value)

    async def go_back(self) -> str:
        return await self._act("browser_navigate_back")

    async def restart(self) -> str:
        """No history and no cookies. A browser that cannot start fails here, before the policy's first action."""
        await self._playwright.call_tool("browser_close", {})
        return await self._page()

    def _obstacle(self, bid: str) -> str | None:
        if bid not in self._elements or self._elements[bid][2] is None:
            return f"Error: the page has no element with the bid {bid!r} to act on."
        return f"Error: element {bid} is disabled." if self._elements[bid][1].endswith(" disabled") else None

    async def _act(self, name: str, **arguments: Any) -> str:
        failed, said = await self._call(name, arguments)
        if failed and re.search(r"has been closed|crashed|Timeout \d+ms", said):
            _abort(said)  # Not the policy's doing, so the episode must fail, and not go on with an error.
        return _one_line(said) if failed else await self._page()

    async def _page(self) -> str:
        failed, said = await self._call("browser_snapshot", {})
        if failed:
            _abort(said)
        facts = dict(re.findall(r"^- Page (URL|Title): (.*)$", said.partition("### Snapshot")[0], re.MULTILINE))
        snapshot = YAML(typ="base").load(said.partition("```yaml\n")[2].partition("\n```")[0]) or []
        elements = [(0, f"RootWebArea {facts.get('Title', '')!r}", None), *lines(snapshot, 1)]
        self._elements = {str(bid): line for bid, line in enumerate(elements, 1)}
        shown = (f"{'  ' * depth}[{bid}] {words}" for bid, (depth, words, _) in self._elements.items())
        return "\n".join([f"URL: {facts['URL']}", *shown])

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[bool, str]:
        result = await self._playwright.call_tool(name, arguments)
        return bool(result.is_error), "\n".join(getattr(block, "text", "") for block in result.content)


def _abort(cause: str) -> None:
    """An exception would become an error reply. Playwright's server closes the browser when its input ends."""
    print(cause, file=sys.stderr, flush=True)
    os._exit(1)


def _one_line(error: str) -> str:
    first = error.removeprefix("### Error\n").partition("\n")[0]
    return "Error: " + re.sub(r"^(\w*Error: |[\w.]+: )*", "", first)


def playwright_server(database: Path, command: list[str]) -> StdioServerParameters:
    if (chromium := shutil.which(os.environ.get("CHROMIUM", "chromium"))) is None:
        sys.exit("there is no `chromium` on PATH; install it, or name a Chrome or Chromium as CHROMIUM in real.env")
    if shutil.which(command[0]) is None:
        sys.exit(f"there is no `{command[0]}` on PATH; install Node.js")
    launch = {"executablePath": chromium, "headless": True, "args": CHROMIUM_FLAGS}
    launch["chromiumSandbox"] = os.geteuid() != 0  # As root, Chromium will not start with it.
    route = str(Path(__file__).resolve().with_name("route.js"))
    browser = {"browserName": "chromium", "isolated": True, "launchOptions": launch, "initPage": [route]}
    # Beside the database, since simrl removes that folder with whatever is in it.
    (config := database.with_name("playwright.json")).write_text(json.dumps({"browser": browser}))
    flags = ["--config", str(config), "--snapshot-mode=none", "--codegen=none", "--timeout-settle=0"]
    env = os.environ | {"SITE_ORIGIN": ORIGIN, "SITE_ADDRESS": shop.serve(str(database))}
    return StdioServerParameters(
        command=command[0], args=[*command[1:], *flags, "--timeout-action=30000"], env=env, cwd=database.parent
    )


async def main(database: str, *command: str) -> None:
    async with Client(playwright_server(Path(database), list(command)), mode="legacy") as playwright:
        browser, server = Browser(playwright), MCPServer("browser", log_level="WARNING")
        for action in (browser.goto, browser.click, browser.fill, browser.go_back, browser.restart):
            server.tool(structured_output=False)(action)
        await server.run_stdio_async()


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
