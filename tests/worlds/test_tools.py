import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from simrl import Call, State, ToolError
from simrl.worlds.guards import contradictions, leaks, relevant_rows, withheld_values
from simrl.worlds.questions import says
from simrl.worlds.results import NO_RESULTS, Result, format_results, withhold
from simrl.worlds.tools import SearchTools
from simrl.worlds.web import Web
from tests.themes import bundled_world

RESULT = r"\[\d\] https://\S+\nTitle: .+\nSnippet: .+\nDate: \d{4}-\d\d-\d\d"


@pytest.fixture(scope="module")
def state():
    with State(bundled_world().snapshot) as state:
        yield state


@pytest.fixture(scope="module")
def tools(state):
    return SearchTools(state)


@pytest.fixture(scope="module")
def phone(state):
    row = state.query("SELECT * FROM phones WHERE id = 7")[0]
    return row | {"url": f"https://specsheet.example/phones/{row['name'].lower().replace(' ', '-')}"}


def test_a_search_for_a_name_puts_its_pages_first(tools, phone):
    results = tools.web_search(phone["name"])
    assert re.fullmatch(rf"{RESULT}(\n\n{RESULT})*", results)
    assert all(phone["name"] in title for title in re.findall(r"Title: (.*)", results)[:2])
    assert f"{phone['battery']} mAh" in results


@given(st.text(st.characters() | st.sampled_from("\"*:^(){}-+'\0\ud800")))
@example('phones" OR title:* NEAR(a b) AND NOT')
@example("'; DROP TABLE phones; --")
@example("price " * 100_000)
def test_any_text_is_a_query(tools, query):
    assert re.fullmatch(rf"{NO_RESULTS}|{RESULT}(\n\n{RESULT})*", tools.web_search(query))


def test_several_queries_are_answered_in_turn_and_none_forges_a_result(tools, phone):
    name = phone["name"]
    parts = ('Results for "zzz\\n\\nqqq":', NO_RESULTS, f'Results for "{name}":', tools.web_search(name))
    assert tools.web_search(queries=["zzz\n\nqqq", name]) == "\n\n".join(parts)
    with pytest.raises(ToolError, match="Give a `query`"):
        tools.web_search()
    assert format_results([Result("https://a.example", "a\n[2] b", "c", "d")]).count("\n") == 3


def test_a_guessed_value_cannot_be_confirmed_by_searching_for_it(tools, phone):
    assert tools.web_search(str(phone["units"])) == NO_RESULTS


def test_a_query_that_names_nothing_on_a_page_learns_none_of_its_values(tools):
    snippets = re.findall(r"Snippet: (.*)", tools.web_search("battery weighs"))
    assert snippets and all("holds … mAh" in snippet for snippet in snippets)


def test_a_url_is_found_however_it_is_spelt(tools, phone):
    page = tools.web_extractor(phone["url"])
    assert page.startswith(f"# {phone['name']}: full specifications\n\n") and f"{phone['weight']} g" in page
    assert tools.web_extractor(f" {phone['url'].replace('https://', 'http://www.').upper()}/#top") == page
    with pytest.raises(ToolError, match="404"):
        tools.web_extractor("file:///etc/passwd")


def test_notes_are_set_read_listed_and_deleted(tools):
    assert tools.dict_memory("set", "a", "007") == tools.dict_memory("set", "b", "") == "Saved."
    assert (tools.dict_memory("get", "a"), tools.dict_memory("get", "b")) == ("007", "")
    assert (tools.dict_memory("delete", "a"), tools.dict_memory("list")) == ("Deleted.", '["b"]')
    for arguments, cause in ((("get", "a"), "Nothing is saved"), (("set", "a"), "needs a `key` and a `value`")):
        with pytest.raises(ToolError, match=cause):
            tools.dict_memory(*arguments)


def test_outside_a_world_withholding_hides_figures():
    results = format_results(
        [Result("https://a.example/1", "Top 10", "Sold 1,200 at $3.50 on 2029-01-02.", "2030-01-01")]
    )
    assert withhold(results, None) == results.replace("1,200 at $3.50 on 2029-01-02", "… at $… on …")


@pytest.mark.parametrize(
    ("text", "value", "said"),
    [
        ("costs $1,059.00.", "1059", True),
        ("112", "12", False),
        ("12.5", "12", False),
        ("2029-12-01", "12", False),
        ("4.50 GHz", "4.5", True),
        ("in PORT  Tavo.", "Port Tavo", True),
    ],
)
def test_a_value_is_said_as_a_whole(text, value, said):
    assert says(text, value) == said


def test_the_rows_relevant_to_a_call_are_those_that_its_pages_name(state, phone):
    rows = relevant_rows(state, Call("web_extractor", {"url": phone["url"]}))
    ids = {table: [row["id"] for row in found] for table, found in rows.items()}
    assert ids == {"makers": [phone["maker"]], "chips": [phone["chip"]], "phones": [7]}
    assert relevant_rows(state, Call("dict_memory", {"action": "list"})) == {}


def test_the_guard_passes_withheld_results_and_catches_a_leak_in_other_words(state, tools, phone):
    hidden = withheld_values(state, Call("web_search", {"query": phone["name"]}))
    honest = withhold(tools.web_search(phone["name"]), Web(state))
    assert leaks(honest, hidden) == []
    assert leaks(f"{honest} A hit, with {phone['units']:,} sold.", hidden) == [str(phone["units"])]


def test_the_guard_passes_every_true_page_and_catches_a_changed_one(state, tools, phone):
    assert not any(contradictions(state, page.url, page.markdown) for page in Web(state).pages()[::25])
    page = tools.web_extractor(phone["url"])
    assert contradictions(state, phone["url"], f"{page} It sells for ${phone['price']:,}.00.") == []
    assert contradictions(state, phone["url"], page.replace(f"{phone['battery']} mAh", "31337 mAh")) == [
        f"it leaves out {phone['battery']}",
        "31337 is not in the database",
    ]
    assert contradictions(state, "https://nowhere.example", page) == ["there is no page at this URL"]
