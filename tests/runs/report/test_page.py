"""The report as a browser shows it."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from simrl.core.episode import Grade, Message, Turn
from simrl.runs.report.episodes import MOST_CHARACTERS
from simrl.runs.report.page import write_report
from simrl.runs.store import Batch, RunStore
from tests.runs.chromium import CHROMIUM, launched_chromium
from tests.runs.synthetic import SyntheticRun, episode, write_experiment, write_mixture

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on PATH")]

HOSTILE = (
    "</script></style></pre></title><!--<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>"
    '"><svg onload=window.hit=1> {{ 7 * 7 }} ${1} $\\oops$ &lt; \u2028 \u202e 日本語 🙂'
)


@pytest.fixture(scope="module")
def browser():
    with launched_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = write_experiment(tmp_path_factory.mktemp("runs"), {"controlled": 0.9, "real": 0.4}, (0, 1), scored=True)
    write_report([folder], folder / "report.html", episodes=10_000)
    return folder / "report.html"


@pytest.fixture
def opened(browser):
    """Opens a report, and fails the test if the page logs an error or asks for anything but itself."""

    @contextmanager
    def opened(path, query="", **options):
        with browser.new_context(**options) as context:
            page, requests, errors = context.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", errors.append)
            page.goto(path.as_uri() + query)
            page.wait_for_selector("#count:has-text(' of ')")
            yield page
            assert (requests, errors) == ([path.as_uri() + query], [])

    return opened


def choose(page, **filters):
    for name, label in filters.items():
        page.select_option(f"[name={name}]", label=label)
    return int(page.inner_text("#count").split()[0].replace(",", ""))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_page_has_its_charts_and_tables(opened, report):
    with opened(report) as page:
        assert texts(page, "#results figcaption b") == ["clean", "perturbed", "heldout"] * 2
        assert texts(page, "#results figure:first-child text")[-3:] == ["30.0", "90.0", "40.0"]
        assert texts(page, "#learning figcaption b") == ["success", "reward", "calls", "f1_by_row"]
        assert page.locator("#learning figure:first-child [id*=PolyCollection]").count() == 2  # A band for each arm.
        assert texts(page, "#tools figcaption b") == ["close_issues", "list_issues"]
        assert texts(page, "#perturbations figcaption b") == ["partial", "busy"] * 2
        assert "controlled - real\t+50.0 [+26.0, +74.0]\thigher" in page.inner_text("#tables")
        assert ["No world model took part." in text for text in texts(page, "#tables p")] == [True] * 11


def test_filters_combine(opened, report):
    with opened(report) as page:
        assert choose(page) == 808
        assert choose(page, arm="real", phase="after") == 200
        assert choose(page, seed="1", outcome="failure") == 60
        assert choose(page, fault="busy") == 24
        assert choose(page, condition="heldout", environment="real", task="close", tool="close_issues") == 12
        page.fill("[name=text]", " PROJECT 19. ")
        page.press("[name=text]", "Enter")
        assert (choose(page), texts(page, "#episode h3")) == (1, ["Close every open bug of project 19."])
        assert choose(page, fault="(no fault)") == 0
        assert page.inner_text("#episode") == "No episode matches these filters."


def test_a_fault_is_marked_with_the_true_reply_beside_the_shown_one(opened, report):
    with opened(report, "?fault=partial") as page:
        assert texts(page, ".faulted .tag") == ["partial", "executed"]
        assert texts(page, ".faulted pre") == ['{"failed": [1]}', '[{"id": 0}]']
        shown, truth = (page.locator(f".faulted .{side}").bounding_box() for side in ("shown", "truth"))
        assert (shown["y"], True) == (truth["y"], shown["x"] + shown["width"] < truth["x"])
        choose(page, fault="busy")
        assert texts(page, ".faulted .tag") == ["busy", "error", "not executed"]
        assert "the call did not take effect" in page.inner_text(".faulted .truth")


def test_the_list_comes_in_pages_and_follows_the_arrow_keys(opened, report):
    with opened(report) as page:
        assert page.locator("#list li").count() == 50
        assert page.is_disabled("#previous")
        page.click("#next")
        assert page.inner_text("#page") == "page 2 of 17"
        page.click("#list li:first-child button")
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#episode h3") == "Close every open bug of project 11."


def test_a_phone_needs_no_sideways_scrolling(opened, report):
    with opened(report, viewport={"width": 390, "height": 800}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_hostile_text_stays_text_even_without_the_content_security_policy(opened, tmp_path):
    hostile = replace(
        episode(0, False),
        scenario=HOSTILE,
        task=HOSTILE,
        messages=(Message("user", HOSTILE),),
        prompt=HOSTILE,
        answer=HOSTILE + "\ud800",
        turns=(Turn(HOSTILE, HOSTILE, HOSTILE, executed=True, perturbations=(HOSTILE,), truth=HOSTILE),),
        grade=Grade(0, False, (HOSTILE,), scores={HOSTILE: 0.5}),
        perturbations=(HOSTILE,),
    )
    store = RunStore(SyntheticRun(steps=0, tasks=2, edit=lambda *_: hostile).write(tmp_path))
    store.add(Batch("before", 0, "real", f"only:{HOSTILE}", [hostile]))
    store.add(Batch("after", 0, "real", f"only:{HOSTILE}", [hostile]))
    named = dict.fromkeys(("scenario", "training_environment", "evaluation_environment"), HOSTILE)
    store.put_facts(summary=store.facts()["summary"] | named)
    write_report([tmp_path], tmp_path / "report.html", episodes=100)

    with opened(tmp_path / "report.html", bypass_csp=True) as page:
        for selector in ("h3", ".reason", "code b", "code span", ".fault", ".shown pre", ".truth pre", ".user pre"):
            assert texts(page, f"#episode {selector}") == [HOSTILE]
        assert page.text_content(".answer pre").startswith(HOSTILE)
        assert page.text_content("h1").startswith(HOSTILE)
        assert HOSTILE in texts(page, "#perturbations figcaption b")
        assert HOSTILE in texts(page, "#tables td")
        page.select_option("[name=task]", index=1)
        assert choose(page) == 30
        assert page.locator("img, svg[onload]").count() == 0
        assert page.evaluate("window.hit") is None


def test_a_huge_reply_is_cut_and_a_failed_environment_says_why(opened, tmp_path):
    def edit(phase, condition, made):
        if phase != "train":
            return made
        turns = (Turn("list_issues", {}, "x" * (MOST_CHARACTERS + 1234)),)
        return replace(made, turns=turns, status="env_failure", grade=None, failure="the server exited")

    write_report([SyntheticRun(steps=1, edit=edit).write(tmp_path)], tmp_path / "report.html", episodes=1000)
    with opened(tmp_path / "report.html", viewport={"width": 1280, "height": 800}) as page:
        assert choose(page, outcome="environment failed") == 4
        assert texts(page, "#episode .reason") == ["the server exited"]
        assert page.text_content(".shown pre").endswith("x\n[1,234 more characters are in run.sqlite]")
        assert page.evaluate("document.documentElement.scrollWidth") == 1280


def test_waits_give_ups_false_successes_and_messages_are_shown_in_their_place(opened, tmp_path):
    def edit(phase, condition, made):
        waits = (Turn("wait", {"seconds": 30}, "", time=30), Turn("wait", {"seconds": 5}, "", time=35))
        grade = Grade(0, False, gave_up=made.seed == 0, false_success=made.seed == 1)
        return replace(made, turns=waits, messages=(Message("user", "Hurry.", after=1),), grade=grade)

    write_report([SyntheticRun(steps=0, tasks=3, edit=edit).write(tmp_path)], tmp_path / "report.html", episodes=1000)
    with opened(tmp_path / "report.html") as page:
        assert (
            choose(page, outcome="gave up") == choose(page, outcome="false success") == choose(page, outcome="all") / 3
        )
        choose(page, outcome="false success")
        assert texts(page, "#episode [data-outcome]") == ["failure, false success"]
        assert texts(page, "#episode .wait, #episode .user pre") == ["waited 30 s", "Hurry.", "waited 5 s"]


def test_each_scenario_has_its_charts_and_its_episodes(opened, tmp_path):
    write_report([write_mixture(tmp_path)], tmp_path / "report.html", episodes=60)
    with opened(tmp_path / "report.html") as page:
        assert texts(page, "#scenarios figcaption b") == ["notes"] * 2 + ["shop"] * 2 + ["tracker"] * 3
        assert choose(page, scenario="shop") == choose(page, environment="stand-in") > 0
        assert choose(page, scenario="tracker") == 0
