"""`web_shop` in Chromium, through Playwright's MCP server."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from benchmarks.twin_match import INSTALLED
from simrl import load_scenario
from tests.real_servers import episodes, said

ROOT = Path(__file__).parents[2]
SERVER = INSTALLED / "@playwright/mcp/cli.js"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (SERVER.exists() and shutil.which("chromium")), reason="needs `make servers` and chromium"),
]


def shop(write, script=ROOT / "scenarios/web_shop/browser.py", **real):
    command = ["python", str(script), "{database}", "node", str(SERVER)]
    document = {"extends": "web_shop", "real": {"command": command, "files": []} | real}
    return load_scenario(write("shop.json", json.dumps(document)))


def goto(url):
    return ("goto", {"url": url})


def click(bid):
    return ("click", {"bid": str(bid)})


def fill(bid, value):
    return ("fill", {"bid": str(bid), "value": value})


def assert_never_called(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


async def test_the_task_is_done_in_a_real_browser_whose_pages_read_as_the_world_models_do(write):
    scenario = shop(write)
    (shown,) = scenario.demonstrations
    lines = (ROOT / "examples/web_shop_calls.jsonl").read_text().splitlines()
    solution = [tuple(json.loads(line).values()) for line in lines]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        local = f"127.0.0.1:{listener.getsockname()[1]}"
        elsewhere = [f"http://{local}/", f"https://shop.example@{local}/", Path(__file__).as_uri(), "javascript:1"]
        wrong = [*map(goto, elsewhere), click(99), click("a >> text=Home")]
        (episode,) = await episodes(scenario, [(shown.name, shown.arguments), *wrong, *solution])
        assert_never_called(listener)
    assert said(episode)[0] == shown.observation
    assert [turn.is_error for turn in episode.turns] == [False, *[True] * len(wrong), *[False] * len(solution)]
    assert "[6] StaticText '2 x Plain notebook'" in said(episode)[-1] and episode.grade.success


@pytest.mark.long
async def test_the_shop_refuses_what_it_cannot_sell_and_each_episode_starts_afresh(write):
    plain, back = goto("https://shop.example/products/3"), ("go_back", {})
    first, second = await episodes(
        shop(write),
        [plain, fill(7, "31"), click(8), fill(8, 'it\'s "x"'), fill(4, "x"), click(9), plain, click(8), click(2), back],
        [back, goto("https://shop.example/products/2"), click(8), click(3)],
    )
    assert "alert 'You can add at most 30 more.'" in said(first)[2]
    assert "value=" + repr('it\'s "x"') in said(first)[3]
    assert first.turns[4].is_error and "\n" not in said(first)[4]
    assert "Enter a whole number" in said(first)[5] and "1 x Plain notebook" in said(first)[-1]
    assert said(second)[0].startswith("URL: about:blank") and said(second)[2] == "Error: element 8 is disabled."
    assert "Your cart is empty." in said(second)[3]


@pytest.mark.long
@pytest.mark.parametrize("routed", [True, False], ids=["as it is", "with only Chromium's flags in the way"])
async def test_a_page_reaches_no_other_server(write, tmp_path, routed):
    folder = shutil.copytree(ROOT / "scenarios/web_shop", tmp_path / "web_shop")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        local = f"127.0.0.1:{listener.getsockname()[1]}"
        page = f'<a href="http://{local}/">Out</a><img src="http://{local}/"><script>new WebSocket("ws://{local}")</script>'
        site, route = folder / "shop.py", folder / "route.js"
        site.write_text(site.read_text().replace("""'<a href="/">Home</a>'""", repr(page)))
        if not routed:
            route.write_text(route.read_text().replace('abort("blockedbyclient")', "continue()"))
        (episode,) = await episodes(shop(write, folder / "browser.py"), [goto("https://shop.example/help"), click(2)])
        assert_never_called(listener)
    assert "link 'Out'" in said(episode)[0] and said(episode)[1].startswith("URL: chrome-error:")


@pytest.mark.long
async def test_without_chromium_the_environment_fails_and_says_so(write):
    (episode,) = await episodes(shop(write, env={"CHROMIUM": "no-such-browser"}), [])
    assert "there is no `chromium` on PATH" in episode.failure
