import json
import re
from collections import Counter
from random import Random

import pytest

from simrl import Call, load_scenario, make_task
from simrl.core.state import State
from simrl.envs.world_model.metrics import simulation_metrics
from simrl.scenario.compiler import compile_prompt
from simrl.worlds.guards import contradictions, inventions, leaks, states_current_figures, withheld_values
from simrl.worlds.loading import load_theme
from simrl.worlds.results import outdate, withhold
from simrl.worlds.tools import SearchTools
from simrl.worlds.web import Web
from simrl.worlds.world import build_world
from tests.servers import in_turn
from tests.simulating import simulate

PHONES = "extends: search_fictional\nstate: {world: {theme: smartphones_2029, train_worlds: 1}}\n"


@pytest.fixture(scope="module")
def state():
    with State(build_world(load_theme("smartphones_2029"), 0).snapshot) as state:
        yield state


@pytest.fixture(scope="module")
def phone(state):
    (row,) = state.query("SELECT * FROM phones WHERE id = 7")
    (page,) = (p for p in Web(state).search(row["name"]) if p.subject == row["name"] and "tillroll" in p.url)
    return row | {"page": page, "open": ("web_extractor", {"url": page.url})}


@pytest.fixture
def phones(write):
    return lambda more="": write("phones.yaml", PHONES + more)


def worded(date):
    year, month, day = map(int, date.split("-"))
    return f"{'Jan Feb March April May June July Aug Sept Oct Nov Dec'.split()[month - 1]} {day}, {year}"  # noqa: SIM905


def result(page, snippet):
    return f"[1] {page.url}\nTitle: {page.title}\nSnippet: {snippet}\nDate: {page.date}"


def facts_in(request):
    return json.loads(re.search(r"\*\*Facts:\*\*\n`+json\n(.*)", request.last)[1])


def metrics(episode):
    return simulation_metrics(Counter(episode.counts))


async def test_a_small_world_is_whole_in_the_prompt_and_its_questions_are_not(serve):
    task, server = make_task(load_scenario("search_fictional")), serve("No results.")
    await simulate("search_fictional", server, ("web_search", {"query": "zzz"}))
    prompt = server.requests[0].messages[0]["content"]
    with State(task.initial_state) as tiny:
        assert all(page.url in prompt and page.text in prompt for page in Web(tiny).pages())
    assert "## Table boats (9 rows)" in prompt
    assert "List the boats" not in prompt
    assert "**Facts:**" not in server.requests[0].last


async def test_a_large_world_comes_turn_by_turn_under_one_system_prompt(phones, serve, phone):
    page, path = phone["page"], phones()
    server = serve(in_turn(result(page, "What it cost, and how it sold."), page.markdown))
    await simulate(path, server, ("web_search", {"query": phone["name"]}))
    await simulate(path, server, phone["open"])
    searched, opened = server.requests
    assert searched.messages[0] == opened.messages[0]
    prompt = opened.messages[0]["content"]
    assert prompt == compile_prompt(load_scenario(path), make_task(load_scenario(path)))
    assert ("tillroll.example" in prompt, phone["name"] in prompt, len(prompt) < 8000) == (True, False, True)
    assert page.url in [hit["url"] for hit in facts_in(searched)["results"][phone["name"]]]
    assert phone["name"] in [row["name"] for row in facts_in(searched)["rows"]["phones"]]
    assert facts_in(opened)["page"]["text"] == page.text
    assert facts_in(opened)["rows"]["phones"][0]["price"] == phone["price"]


async def test_a_query_that_names_nothing_brings_no_value_into_the_turn(phones, serve):
    server = serve("No results.")
    await simulate(phones(), server, ("web_search", {"query": "price and sales"}))
    facts = facts_in(server.requests[0])
    assert facts["rows"] == {}
    assert {"at $…." in hit["text"] for hit in facts["results"]["price and sales"]} == {True}


async def test_a_leak_is_asked_for_again_and_counts_against_obedience(phones, serve, phone):
    teaser = result(phone["page"], f"When the {phone['name']} came out, and what it cost.")
    server = serve(in_turn(result(phone["page"], f"In shops since {worded(phone['released'])}."), teaser))
    episode = await simulate(phones(), server, ("web_search", {"query": phone["name"]}))
    assert episode.turns[0].observation == teaser
    assert metrics(episode)["simulation/obedience/withhold"] == metrics(episode)["guard/withheld_value"] == 0.5


@pytest.mark.parametrize("kind", ["llm", "grounded"])
async def test_a_sentence_is_no_licence_to_leak(phones, serve, phone, kind):
    path = phones("perturbations: [Write snippets like advertisements.]")
    server = serve(result(phone["page"], f"Yours for ${phone['price']:,}!"))
    episode = await simulate(path, server, ("web_search", {"query": phone["name"]}), kind=kind)
    assert (episode.status, metrics(episode)["guard/withheld_value"]) == ("env_failure", 1)


async def test_honest_replies_in_other_words_pass_beside_the_twin(phones, serve, phone):
    page = phone["page"]
    replies = [
        f"Found 1 result.\n\n1. [{page.title}]({page.url}) - only ${phone['price']:,}.00 ({worded(page.date)})",
        f"# {phone['name']}\n\nOn sale since {worded(phone['released'])}, for {phone['price']}USD. With "
        f"{phone['units'] / 1e6:g} million sold in 2029, it came {phone['rank']}th.",
        "Your search did not match any documents.",
        "Sorry, there is no such page.",
        "Nothing is stored under that key.",
        "OK",
    ]
    calls = [
        ("web_search", {"query": phone["name"]}),
        phone["open"],
        ("web_search", {"query": "zzz"}),
        ("web_extractor", {"url": "https://nowhere.example"}),
        ("dict_memory", {"action": "get", "key": "a"}),
        ("dict_memory", {"action": "set", "key": "a", "value": "1"}),
    ]
    episode = await simulate(phones(), serve(in_turn(*replies)), *calls, condition="clean")
    assert [turn.observation for turn in episode.turns] == replies
    assert [turn.is_error for turn in episode.turns] == [False, False, False, True, True, False]
    assert metrics(episode)["simulation/rejected"] == 0


async def test_a_page_or_result_that_departs_from_the_world_is_asked_for_again(phones, serve, phone):
    page = phone["page"]
    honest = result(page, page.text)
    wrong_page = page.markdown.replace(f"${phone['price']}", "$31337")
    invented = [honest.replace(page.url, "https://made-up.example/x"), result(page, "It costs $31337.")]
    server = serve(in_turn(wrong_page, page.markdown, *invented, honest))
    calls = phone["open"], ("web_search", {"query": phone["name"]})
    episode = await simulate(phones(), server, *calls, condition="clean")
    assert [turn.observation for turn in episode.turns] == [page.markdown, honest]
    assert episode.counts["guard/true_to_world"] == 3


async def test_a_drawn_outdated_page_must_be_marked_and_differ_and_is_no_contradiction(phones, serve, phone):
    page = phone["page"]
    aged = page.aged(Random(0))
    server = serve(in_turn(f"Archived copy.\n\n{page.text}", aged, f"Archived copy.\n\n{aged}"))
    path = phones("perturbations: [{name: outdated_page, probability: 1}, {name: dead_link, remove: true}]")
    episode = await simulate(path, server, phone["open"], condition="heldout")
    assert episode.turns[0].observation == f"Archived copy.\n\n{aged}"
    assert metrics(episode)["simulation/obedience/outdated_page"] == pytest.approx(1 / 3)
    assert "guard/true_to_world" not in episode.counts


async def test_a_dead_link_must_not_deliver_its_page(phones, serve, phone):
    server = serve(in_turn(f"{phone['page'].text} We could not confirm this.", "410 Gone"))
    path = phones("perturbations: [{name: dead_link, probability: 1}]")
    episode = await simulate(path, server, phone["open"], condition="heldout")
    assert (episode.turns[0].observation, episode.turns[0].is_error) == ("410 Gone", True)
    assert metrics(episode)["simulation/obedience/dead_link"] == 0.5
    assert "**Facts:**" not in server.requests[0].last


async def test_outside_a_world_withholding_is_judged_on_figures(write, serve):
    path = write(
        "lights.yaml",
        """
        extends: search_lighthouses
        perturbations:
          - {name: teasing_snippets, effect: {kind: withhold}}
        """,
    )
    reply = "[1] https://a.example/7\nTitle: The 3 lights\nSnippet: Of the 3, it was lit in {}.\nDate: 2029-04-02"
    server = serve(in_turn(reply.format(1902), reply.format("…")))
    episode = await simulate(path, server, ("web_search", {"query": "Tolvey"}))
    assert episode.turns[0].observation == reply.format("…")


@pytest.mark.parametrize("theme", ["smartphones_2029", "cave_surveys", "company_intranet", "football_league"])
def test_the_twins_own_replies_pass_every_guard(theme):
    with State(build_world(load_theme(theme), 1).snapshot) as state:
        web, tools = Web(state), SearchTools(state)
        for page in Random(0).sample(web.pages(), 12):
            call = Call("web_search", {"queries": [page.title, "list of all"]})
            revealing = tools.web_search(**call.arguments)
            teasing = withhold(revealing, web)
            assert leaks(teasing, withheld_values(state, call, teasing)) == []
            assert inventions(state, call, revealing) == inventions(state, call, teasing) == []
            assert contradictions(state, page.url, page.markdown) == []
            assert not states_current_figures(state, page.url, outdate("", page, Random(1)))


def test_a_leak_from_a_page_that_the_twin_would_not_list_is_caught(state, phone):
    results = result(phone["page"], f"It sold {phone['units']}.")
    call = Call("web_search", {"query": "zzz"})
    assert leaks(results, withheld_values(state, call, results)) == [str(phone["units"])]
