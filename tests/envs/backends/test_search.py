"""Every request goes to a server that the test starts on loopback. Other addresses meet only the pure check."""

import asyncio
import gzip
import json
from contextlib import AsyncExitStack
from ipaddress import ip_network
from pathlib import Path

import pytest
from aiohttp import web

from simrl import Call, EnvironmentSpec, load_scenario, make_task, run_episode
from simrl.core.errors import InputError, ToolError
from simrl.envs.backends import check_real_training
from simrl.envs.backends.extractor import may_connect, read_page
from simrl.rollout.scripted import ScriptedAgent
from simrl.scenario.tasks import Script

EXAMPLE = Path(__file__).parents[3] / "examples/real_search.yaml"
SERVER = ["python", str(Path(__file__).with_name("search_server.py"))]
LOOPBACK = [ip_network("127.0.0.1")]
PAGE = """<html><head><title>Tolvey Head</title><script>track()</script></head><body><nav>Home</nav><article>
<p>The tower was first lit in 1902, and it stands 44 m above the rocks at the northern end of the isles.</p>
<table><tr><th>keeper</th><th>years</th></tr><tr><td>Zoë Marsh</td><td>31</td></tr></table></article></body></html>"""
HIT = {"url": "https://a.example/x", "title": "Tolvey\nHead", "content": "Lit in 1902.", "publishedDate": None}


@pytest.fixture
async def site():
    """await site(handler) is the URL of a new server, and `site.hits` has the requests that any of them got."""
    async with AsyncExitStack() as stack:

        async def site(handler, host="127.0.0.1"):
            async def handle(request):
                site.hits.append((host, request.path, dict(await request.post())))
                reply = handler(request)
                return await reply if asyncio.iscoroutine(reply) else reply

            runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, host, 0).start()
            return f"http://{host}:{runner.addresses[0][1]}"

        site.hits = []
        yield site


def html(request):
    return web.Response(text=PAGE, content_type="text/html")


def redirect(target):
    return lambda request: web.Response(status=302, headers={"Location": target})


@pytest.fixture
def scenario(write):
    def scenario(real, more=""):
        real = real | {"search": {"searxng": None} | real["search"]}
        return load_scenario(write("s.yaml", f"extends: {EXAMPLE}\nreal: {json.dumps(real)}\n{more}"))

    return scenario


async def play(scenario, *calls, condition="clean"):
    task = make_task(scenario, "planets").under(scenario.perturbations_for(condition))
    spec = EnvironmentSpec(scenario, "real")
    spec.check(task.perturbations)
    async with spec.opened() as environment:
        return await run_episode(environment, ScriptedAgent(Script(tuple(Call(*call) for call in calls))), task)


def search(query):
    return "web_search", {"query": query}


@pytest.mark.parametrize(
    "host",
    "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1 255.255.255.255 "  # noqa: SIM905
    ":: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::".split(),
)
def test_an_address_that_is_not_public_is_refused(host):
    assert not may_connect(host, [])


def test_public_and_allowed_addresses_pass():
    assert all(may_connect(host, []) for host in ("93.184.215.14", "2606:2800::1", "64:ff9b::5db8:d70e"))
    allowed = [ip_network("10.1.0.0/16")]
    assert [may_connect(host, allowed) for host in ("10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1")] == [True, True, False]


async def test_a_page_is_read_as_markdown_through_a_redirect(site):
    text = await read_page(await site(redirect(await site(html))), LOOPBACK, 10_000, 20)
    assert text.startswith("# Tolvey Head\n\nThe tower was first lit in 1902")
    assert "| Zoë Marsh | 31 |" in text
    assert "track()" not in text


async def test_a_page_is_read_in_the_encoding_that_it_declares(site):
    body = f'<html><head><meta charset="gbk"></head><body><p>{"灯塔于一九零二年首次点亮。" * 9}</p></body></html>'
    url = await site(lambda request: web.Response(body=body.encode("gbk"), content_type="text/html"))
    assert "灯塔于一九零二年" in await read_page(url, LOOPBACK, 10_000, 20)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "user@127.0.0.1"])
async def test_a_private_address_gets_no_request_however_it_is_written(site, host):
    with pytest.raises(ToolError, match="private address"):
        await read_page((await site(html)).replace("127.0.0.1", host), [], 10_000, 20)
    assert site.hits == []


async def test_a_redirect_to_a_private_address_is_not_followed(site):
    url = await site(redirect(await site(html, host="127.0.0.2")))
    with pytest.raises(ToolError, match="private address"):
        await read_page(url, LOOPBACK, 10_000, 20)
    assert [host for host, *_ in site.hits] == ["127.0.0.1"]


async def test_only_http_and_https_are_read(site, write):
    local = write("secret.txt", "hidden").as_uri()
    for url in (local, "data:text/plain,x", "", await site(redirect(local))):
        with pytest.raises(ToolError, match=r"http:// (and|or) https://"):
            await read_page(url, LOOPBACK, 10_000, 20)
    for url in ("http://", "http://[", "http://127.0.0.1:99999"):
        with pytest.raises(ToolError, match="not a valid URL"):
            await read_page(url, [], 10_000, 20)


async def drip(request):
    response = web.StreamResponse(headers={"Content-Type": "text/html"})
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.02)


def bomb(request):
    return web.Response(
        body=gzip.compress(b"a" * 10**6), headers={"Content-Encoding": "gzip"}, content_type="text/html"
    )


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (bomb, "over the limit of 10,000 bytes"),
        (redirect("/again"), "redirects too many times"),
        (lambda request: web.Response(status=404), "404 Not Found."),
        (lambda request: web.Response(body=b"%PDF", content_type="application/pdf"), "is application/pdf"),
        (lambda request: web.Response(text="<html></html>", content_type="text/html"), "no text"),
    ],
)
async def test_a_page_that_cannot_be_had_says_why(site, handler, cause):
    with pytest.raises(ToolError, match=cause):
        await read_page(await site(handler), LOOPBACK, 10_000, 20)


async def test_a_page_that_never_ends_is_given_up(site):
    with pytest.raises(ToolError, match=r"in 0\.2 s"):
        await read_page(await site(drip), LOOPBACK, 10_000, 0.2)


async def test_searxng_answers_in_the_twins_format_and_a_query_gives_it_no_commands(site, scenario):
    dated = HIT | {"publishedDate": "2029-04-02T00:00:00"}
    engine = await site(lambda request: web.json_response({"results": [HIT, *[dated] * 20]}))
    episode = await play(
        scenario({"search": {"searxng": engine}}),
        search("!!g :fr tolvey & co"),
        ("web_search", {"queries": ["a", "!"]}),
        ("web_extractor", {"url": engine}),
        ("dict_memory", {"action": "set", "key": "k", "value": "v"}),
        ("dict_memory", {"action": "get", "key": "k"}),
    )
    one, several, page, _, note = (turn.observation for turn in episode.turns)
    assert one.startswith("[1] https://a.example/x\nTitle: Tolvey Head\nSnippet: Lit in 1902.\nDate: unknown\n\n[2]")
    assert one.endswith("[8] https://a.example/x\nTitle: Tolvey Head\nSnippet: Lit in 1902.\nDate: 2029-04-02")
    assert several == f'Results for "a":\n\n{one}\n\nResults for "!":\n\nNo results.'
    assert (page, note) == ("Refused: this is a private address.", "v")
    assert [hit[1:] for hit in site.hits] == [
        ("/search", {"q": q, "format": "json"}) for q in ("g fr tolvey & co", "a")
    ]


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda request: web.Response(status=403), "add json to search.formats"),
        (html, "did not answer with search results"),
        (drip, "no answer in 1 s"),
        (lambda request: web.json_response({"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}), "a: CAPTCHA"),
    ],
)
async def test_a_broken_engine_fails_the_episode_and_keeps_its_url_secret(site, scenario, monkeypatch, handler, cause):
    monkeypatch.setenv("ENGINE", await site(handler))
    real = {"search": {"searxng": {"from_env": "ENGINE"}}, "timeout_s": 1 if handler is drip else 60}
    episode = await play(scenario(real), search("a"))
    assert (episode.status, cause in episode.failure, "127.0" in episode.failure) == ("env_failure", True, False)


@pytest.mark.parametrize(
    ("reason", "others_work"), [("Suspended: CAPTCHA", True), ("timeout", True), ("Suspended", False)]
)
async def test_nothing_found_is_a_result_while_an_engine_is_down(site, scenario, capsys, reason, others_work):
    found = iter([[], [HIT] if others_work else []])
    engine = await site(lambda _: web.json_response({"results": next(found), "unresponsive_engines": [["a", reason]]}))
    episode = await play(scenario({"search": {"searxng": engine}}), search("zqxv"))
    assert (episode.failure, episode.turns[0].observation) == (None, "No results.")
    assert ("Warning" in capsys.readouterr().err) != others_work


async def test_the_three_search_effects_apply_to_real_search(site, scenario):
    engine, page = await site(lambda request: web.json_response({"results": [HIT]})), await site(html)
    faults = "perturbations: [{name: dead_link, on_calls: [1]}, {name: outdated_page, probability: 1, max_in_a_row: 9}]"
    real = scenario({"search": {"searxng": engine, "allow_private": ["127.0.0.1"]}}, faults)
    opened = [("web_extractor", {"url": f"{page}/{path}"}) for path in "aab"]
    episode = await play(real, search("a"), *opened, condition="all")
    teased, dead, still_dead, old = (turn.observation for turn in episode.turns)
    assert "Snippet: Lit in …." in teased
    assert dead == still_dead == "404 Not Found."
    assert (old.startswith("> An old copy"), "first lit in" in old, "1902" in old) == (True, True, False)
    assert [path for _, path, _ in site.hits] == ["/search", "/b"]
    assert episode.counts["real_calls"] == 2


@pytest.mark.slow
async def test_the_tools_are_mapped_onto_an_mcp_servers_own(scenario, write):
    mapping = {
        "web_search": {"name": "find", "arguments": {"q": "{query}", "count": 8}},
        "results": {"url": "link", "snippet": "description"},
        "web_extractor": {"name": "fetch", "arguments": {"address": "{url}"}},
    }
    opened = [("web_extractor", {"url": url}) for url in ("https://a.example/8", write("a.txt", "").as_uri())]
    real = scenario({"command": SERVER, "search": mapping})
    episode = await play(real, search("{url}"), search("nothing"), *opened, condition="perturbed")
    found, nothing, page, local = (turn.observation for turn in episode.turns)
    assert found.startswith("[1] https://a.example/8\nTitle: {url}\nSnippet: Lit in ….\nDate: unknown\n\n[2] https://b")
    assert (nothing, page) == ("No results.", "Read https://a.example/8: 44 m tall.")
    assert local.startswith("Only http")


@pytest.mark.slow
async def test_results_in_text_need_a_pattern(scenario):
    mapping = {"web_search": {"name": "find_text", "arguments": {"q": "{query}"}}}
    unread = await play(scenario({"command": SERVER, "search": mapping}), search("a"))
    assert "real.search.results finds no result" in unread.failure
    mapping["results"] = r"^Title: (?P<title>.*)\nAbout: (?P<snippet>.*)\nURL: (?P<url>\S+)"
    read = await play(scenario({"command": SERVER, "search": mapping}), search("a"))
    assert read.turns[0].observation == "[1] https://a.example/8\nTitle: a\nSnippet: Lit in 1902.\nDate: unknown"


@pytest.mark.parametrize(
    ("real", "cause"),
    [
        ("{search: {}}", "give either searxng"),
        ("{search: {searxng: localhost}}", "searxng must start with http"),
        ("{search: {searxng: 'http://a.example', allow_private: [intranet]}}", "not a valid IPv4 or IPv6 network"),
        ("{search: {web_search: {name: find, arguments: {q: '{query}'}}}}", "give either command"),
        ("{command: [python], search: {web_search: {name: find}}}", 'must hold "{query}"'),
        ("{command: [python], search: {searxng: 'http://a.example'}}", "uses no call of this server"),
        ("{search: {searxng: 'http://a.example', results: '(?P<link>.*)'}}", "needs a group"),
        ("{search: {searxng: 'http://a.example'}}", "'unseen' asks about a fictional world"),
        ("{command: [python]}", "'withhold' cannot find the snippets"),
    ],
)
def test_search_that_could_not_work_is_refused_at_its_line(write, real, cause):
    with pytest.raises(InputError, match=r"\.yaml:\d+: ") as refusal:
        loaded = load_scenario(write("s.yaml", f"extends: search_fictional\nreal: {real}"))
        EnvironmentSpec(loaded, "real").check(loaded.perturbations)
    assert cause in str(refusal.value)


async def test_real_search_takes_the_test_tasks_of_a_scenario_and_not_its_fictional_ones():
    scenario = load_scenario(EXAMPLE)
    check_real_training(scenario)
    await EnvironmentSpec(scenario, "real").preflight([make_task(scenario, "planets")])
    with pytest.raises(InputError, match="'seen' asks about a fictional world"):
        await EnvironmentSpec(scenario, "real").preflight([make_task(scenario, "seen")])
