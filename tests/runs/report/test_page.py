"""The report as a browser shows it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from simrl.core.episode import Grade, Message, Turn
from simrl.runs.report.packs import MOST_CHARACTERS
from simrl.runs.report.page import write_report
from simrl.runs.store import Batch, RunStore
from tests.cli.test_eval import careful, careless
from tests.runs.synthetic import SyntheticRun, episode, write_experiment, write_large_mixture, write_mixture

pytestmark = pytest.mark.slow

PHONE = {"width": 390, "height": 800}
HOSTILE = (
    "</script></style></pre></title><!--<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>"
    '"><svg onload=window.hit=1> {{ 7 * 7 }} ${1} $\\oops$ &lt; #?&a=b%2 \u2028 \u202e 日本語 🙂'
)


def rarely_busy(phase, condition, made):
    """Alone, `busy` fires on the last 2 of the 20 tasks, which every policy fails."""
    return episode(made.seed, True, environment="real") if condition == "only:busy" and made.seed < 18 else made


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, skills = tmp_path_factory.mktemp("runs"), {"controlled": 0.9, "real_perturbed": 0.8, "real": 0.4}
    return written(write_experiment(folder, skills, (0, 1), edit=rarely_busy))


def written(*sources, episodes=10_000):
    path = sources[0].with_name(f"{sources[0].name}.html")
    write_report(sources, path, episodes)
    return path


def choose(page, **filters):
    for name, label in filters.items():
        page.select_option(f"[name={name}]", label=label)
    return int(page.inner_text("#count").split()[0].replace(",", ""))


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def has_focus(page, selector):
    return page.evaluate("selector => document.activeElement.matches(selector)", selector)


def on_screen(page, selector):
    box, screen = page.locator(selector).first.bounding_box(), page.viewport_size
    return all(0 <= box[at] <= screen[size] - box[size] for at, size in (("x", "width"), ("y", "height")))


def test_the_first_screen_has_the_result_in_words_and_each_fault_leads_to_its_episodes(opened, report):
    with opened(report) as page:
        assert page.inner_text("h1").startswith("No detectable difference between controlled and real_perturbed under")
        assert texts(page, "#findings li")[0] == (
            "controlled beat real by 50.0 points under the training faults. "
            "controlled 90%, real 40%; the 95% interval is 26.0 to 74.0 points, over 2 seeds. See the episodes"
        )
        assert "real trained on the real system, with no faults; 2 seeds" in texts(page, "#meanings div")
        assert on_screen(page, "#meanings") and on_screen(page, "#findings")
        assert texts(page, "#results figure:first-child .score b") == ["30.0%", "90.0%", "80.0%", "40.0%"]
        assert "controlled - real\t+50.0 [+26.0, +74.0]\thigher" in page.inner_text("#tables")

        assert texts(page, "#faults tbody th") == ["busy held out", "partial"]
        scores = "#faults [data-column=controlled]"
        assert texts(page, scores) == ["0.0% 0 of 4 · fired in 10%", "90.0% 36 of 40 · fired in 100%"]
        page.locator(f"{scores} a").first.click()
        assert (choose(page), texts(page, "#episode .fault")) == (4, ["busy"])
        assert on_screen(page, "#episode h3")


def test_a_curve_gives_its_values_at_a_step_and_arms_with_an_easier_task_stand_apart(opened, report):
    stores = [RunStore(report.with_suffix("") / f"controlled-grounded-{seed}") for seed in (0, 1)]
    low, high = sorted(100 * store.metrics()[2]["train/success"] for store in stores)
    with opened(report) as page:
        assert [text[:22] for text in texts(page, "#learning h3")] == ["Trained under faults", "Trained with no faults"]
        assert set(texts(page, "#learning .cards:first-of-type button")) == {"controlled", "real_perturbed"}
        chart = page.locator("#learning .chart").first
        chart.locator(".u-over").hover()
        assert "at step 2" in chart.inner_text()
        assert f"controlled\t{(low + high) / 2:.1f}%\t{low:.1f}–{high:.1f}%" in chart.inner_text()
        page.fill("#smoothing", "3")
        overall = sum(step["train/success"] for store in stores for step in store.metrics().values()) / 6
        assert f"{high:.1f}%\t{overall:.1%}" in chart.inner_text()

        page.select_option("#any-metric select", label="fired/partial")
        assert "controlled\t100.0%" in page.inner_text("#any-metric")
        chart.get_by_role("button", name="real_perturbed").click()
        chart.locator(".plot").press("Home")
        assert "at step 1" in page.inner_text("#any-metric")
        page.keyboard.press("Enter")
        assert (page.url.partition("#")[2], choose(page)) == ("episodes?arm=controlled&phase=train&step=1", 8)


def test_filters_combine_and_clear_and_a_task_repeated_in_the_simulator_counts_once(opened, report):
    with opened(report) as page:
        everything = choose(page)
        assert choose(page, arm="controlled", phase="after", condition="perturbed", outcome="failure") == 4
        assert set(texts(page, "#list .tag")) == {"real"}
        page.get_by_role("link", name="4 more").click()
        assert sorted(texts(page, "#list .tag")) == ["real"] * 4 + ["simulated"] * 4
        assert choose(page, environment="grounded", seed="1", tool="close_issues") == 2
        page.fill("[name=text]", " PROJECT 19. ")
        assert (choose(page), texts(page, "#episode h3")) == (1, ["Close every open bug of project 19."])
        assert choose(page, fault="(no fault)") == 0
        assert page.inner_text("#episode") == "No episode matches these filters."
        page.click("#clear")
        assert (choose(page), page.input_value("[name=text]")) == (everything, "")
        assert choose(page, phase="train", step="2") == 24
        page.fill("[name=text]", "partial")  # The fault's name, which is in no reply.
        assert choose(page) == 16


def test_the_address_holds_the_filters_and_the_episode_through_back_and_a_reload(opened, report):
    with opened(report, "?fault=partial#episodes") as page:  # As release 0.1 wrote a link.
        assert texts(page, ".faulted .tag") == ["partial", "executed"]
        assert texts(page, ".faulted pre") == ['{"failed": [1]}', '[{"id": 0}]']
        broad, narrow = choose(page), choose(page, arm="controlled", change="fixed by training")
        page.click("#list li:nth-child(3) a")
        page.click("#pair")
        sides = texts(page, "article h4, article [data-outcome]")
        assert sides == [
            "real start · seed 0 · before training · perturbed",
            "failure",
            "real controlled · seed 0 · after training · perturbed",
            "success",
        ]
        link = page.get_attribute("#link", "href")
        page.click("nav >> text=Tables")
        page.reload()
        page.wait_for_selector("body[data-ready]")
        assert (choose(page), texts(page, "article h4, article [data-outcome]")) == (narrow, sides)
        for _ in range(5):
            page.go_back()
        page.wait_for_selector(f"#count:text('{broad} episodes')")
        page.goto(report.as_uri() + link)
        page.wait_for_selector("article + article")
        assert texts(page, "#episode h3") == ["Close every open bug of project 8."]
        page.goto(f"{report.as_uri()}#episodes?open=gone")
        page.wait_for_selector("#episode >> text=This file does not hold that episode.")


def test_the_keyboard_reaches_an_episode_in_one_tab_from_the_list(opened, report):
    with opened(report) as page:
        page.press("nav >> text=Episodes", "Enter")
        for key in ("ArrowDown", "ArrowDown", "Tab"):
            page.keyboard.press(key)
        assert has_focus(page, "#episode") and texts(page, "#episode h3") == ["Close every open bug of project 2."]
        for key in ("Escape", "End", "Enter"):
            page.keyboard.press(key)
        assert has_focus(page, "#episode") and page.is_disabled("#next")
        page.click("#previous")
        assert page.locator("#list li").count() == 50
        page.keyboard.type("/project 3.\n")
        assert has_focus(page, "#list a") and texts(page, "#episode h3") == ["Close every open bug of project 3."]


def test_on_a_phone_an_opened_episode_and_the_verdicts_are_on_the_screen(opened, report):
    with opened(report, viewport=PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("[data-verdict]").first.evaluate("cell => scrollBy(0, cell.getBoundingClientRect().y - 300)")
        assert on_screen(page, "[data-verdict]")
        page.click("#list li:nth-child(2) a")
        assert on_screen(page, "#episode h3") and on_screen(page, "#episode [data-outcome]")
        page.go_back()
        page.wait_for_selector("#episode", state="hidden")
        page.click("#list li:nth-child(2) a")
        page.click("#close")
        assert page.is_hidden("#episode") and has_focus(page, "#list li:nth-child(2) a")


def test_hostile_text_stays_text_even_without_the_content_security_policy(opened, tmp_path):
    hostile = replace(
        episode(0, False),
        scenario=HOSTILE,
        task=HOSTILE,
        messages=(Message("system", HOSTILE),),
        prompt=HOSTILE,
        answer=HOSTILE + "\ud800",
        turns=(Turn(HOSTILE, HOSTILE, HOSTILE, executed=True, perturbations=(HOSTILE,), truth=HOSTILE),),
        grade=Grade(0, False, (HOSTILE,), scores={HOSTILE: 0.5}),
        perturbations=(HOSTILE,),
    )
    run = SyntheticRun(steps=1, tasks=2, identity={"variant": HOSTILE}, edit=lambda *_: hostile)
    store = RunStore(run.write(tmp_path))
    store.add(Batch("before", 0, "real", f"only:{HOSTILE}", [hostile]))
    store.add(Batch("after", 1, "real", f"only:{HOSTILE}", [hostile]))
    named = dict.fromkeys(("scenario", "training_environment", "evaluation_environment"), HOSTILE)
    store.put_facts(summary=store.facts()["summary"] | named)

    with opened(written(tmp_path), bypass_csp=True) as page:
        parts = ("h3", ".reason pre", "code b", "code span", ".fault", ".shown pre", ".truth pre", ".system pre")
        assert {page.text_content(f"#episode {selector}") for selector in parts} == {HOSTILE}
        for selector in (".answer pre", ".subject", "h1", "#faults tbody", "#meanings", "#tables", "#learning .values"):
            assert HOSTILE in page.text_content(selector)
        page.locator("#faults a").last.click()
        assert choose(page) == 1
        assert page.locator("img, svg").count() == 0
        assert page.evaluate("window.hit") is None


def test_conversations_waits_failed_checks_false_successes_and_failed_environments_are_shown(opened, tmp_path):
    said = (Message("system", "Be brief."), Message("assistant", "Which?", 1), Message("user", "Hurry.", 1))

    def edit(phase, condition, made):
        if phase == "train":
            turns = (Turn("list_issues", {}, "x" * (MOST_CHARACTERS + 1234)),)
            return replace(made, turns=turns, status="env_failure", grade=None, failure="the server exited")
        waits = (Turn("wait", {"seconds": 30}, "", time=30), Turn("wait", {"seconds": 5}, "", time=35))
        failed = {"failed_checks": ('{"sql": 0}',), "reasons": ("expected 0 from SELECT 3; found 3",)}
        grade = Grade(0, False, gave_up=made.seed == 0, false_success=made.seed == 1, **failed)
        return replace(made, turns=waits, messages=said, grade=grade)

    with opened(written(SyntheticRun(steps=1, tasks=4, edit=edit).write(tmp_path))) as page:
        assert texts(page, "#outcomes figcaption b") == ["false success"] * 3 + ["gave up"] * 3
        page.click("#findings li:has-text('claimed a false success in 25% of episodes') a")
        assert (choose(page), texts(page, "#episode [data-outcome]")) == (1, ["failure, false success"])
        assert texts(page, "#episode :is(.reason, .speech, .wait)") == [
            "failed check expected 0 from SELECT 3 found 3",
            "system prompt Be brief.",
            "user Close every open bug of project 1.",
            "waited 30 s",
            "agent Which?",
            "user Hurry.",
            "waited 5 s",
            "final answer Done.",
        ]
        page.click("#clear")
        assert choose(page, outcome="environment failed") == 4
        assert texts(page, "#episode .reason") == ["not scored the server exited"]
        assert page.text_content(".shown pre").endswith("x\n[1,234 more characters are not in this page]")
        assert page.evaluate("document.documentElement.scrollWidth") == 1280


def test_a_mixture_shows_each_scenario_with_its_share_and_its_stand_in(opened, tmp_path):
    with opened(written(write_mixture(tmp_path), episodes=60)) as page:
        assert texts(page, "#scenarios figure:first-child tbody th") == [
            "notes grounded 10 tasks 50% of training",
            "shop stand-in 10 tasks held out",
            "tracker real 10 tasks 50% of training",
        ]
        assert "controlled 60%, start 20%" in page.inner_text("#findings li:has-text('on 1 held-out scenario')")
        assert choose(page, scenario="shop") == choose(page, environment="stand-in") > 0
        assert choose(page, scenario="tracker") == 0


def test_hundreds_of_scenarios_and_faults_show_the_worst_and_find_the_rest(opened, tmp_path):
    with opened(written(write_large_mixture(tmp_path, 150))) as page:
        assert texts(page, "#faults tbody tr:visible span:first-child:not(.score)")[0] == "fault 7"
        table = page.locator("#scenarios figure").first
        rows = table.locator("tbody tr:visible")
        assert (rows.count(), rows.first.inner_text()[:8]) == (12, "place 7 ")
        table.locator("button").click()
        assert table.locator("output").inner_text() == "112 of 150"
        table.locator("input").fill("place 149")
        rows.locator("a").last.click()
        assert (choose(page), page.input_value("[name=scenario]")) == (1, "place 149")


def test_variants_in_a_world_model_are_named_and_a_page_may_hold_no_episodes(opened, tmp_path):
    for variant, skill in (("small", 0.3), ("large", 0.9)):
        identity = {"variant": variant, "world_model.name": variant, "train.mix": {"clean": 0.2}}
        SyntheticRun(skill=skill, simulator="llm", scored=True, identity=identity).write(tmp_path / variant)
    with opened(written(tmp_path, episodes=0)) as page:
        assert page.inner_text("h1").startswith("controlled/large beat controlled/small by 60.0 points")
        assert "on one seed only" in page.inner_text(".evidence")
        meaning = "trained in a world model, with faults injected (groups mixed in: 20% clean), as the variant small"
        assert meaning in page.inner_text("#meanings")
        assert "A world model took part in training" in page.inner_text(".provenance")
        assert texts(page, "#learning figcaption") == ["success", "reward", "calls in an episode", "f1_by_row"]
        assert "holds none of the" in page.inner_text("#episodes")
        assert page.locator("main a, script[type='application/gzip']").count() == 0


def test_an_unfinished_run_shows_how_far_it_has_come(opened, tmp_path):
    run = SyntheticRun(steps=40, skill_at_start=0, skill=1, finished=False).write(tmp_path)
    RunStore(run).put_facts(config={"train": {"steps": 120}})
    with opened(written(run)) as page:
        assert page.inner_text("h1") == "controlled-grounded-0 has not finished: it is at step 40 of 120"
        assert "at step 40" in page.inner_text("#learning")
        page.click(".evidence a")
        assert (choose(page), choose(page, phase="before", condition="perturbed")) == (160, 20)


def test_a_profile_puts_two_agents_side_by_side(opened, cli, serve, tracker, tmp_path):
    scenario = tracker("""
        perturbations: [{name: busy, probability: 0.5, max_in_a_row: 1, effect: {kind: error, message: "503"}}]
        vars: {n: {range: [1, 999]}}
        tasks: [{id: close, prompt: "Close every open bug, {n}."}]
        reward: {give_up: 0.2}
        """)
    files = [tmp_path / "careless.jsonl", tmp_path / "careful.jsonl"]
    for agent, file in zip((careless, careful), files, strict=True):
        flags = ("--tasks", 6, "-k", 2, "--rates", "1,0,0.99", "--per-perturbation", 0, "--out", file)
        with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop.
            assert thread.submit(cli, "eval", scenario, "--agent", serve(agent).url, *flags).result().code == 0
    with opened(written(*files)) as page:
        assert page.inner_text("h1") == "careful beat careless by 100.0 points over fault rates from 0.99 to 1"
        assert "The fault that hurts careless most is busy." in texts(page, "#findings b")
        assert texts(page, "#results figcaption b") == ["success", "pass^2", "false success"]
        assert [row.split()[:2] for row in texts(page, "#results .chart:first-child tbody tr")] == [
            ["careless", "0.0%"],
            ["careful", "100.0%"],
        ]
        page.click("#conditions figure:has-text('false success') tr:has-text('rate:1') [data-column=careless] a")
        assert choose(page) == choose(page, tries="all fail") == choose(page, change="lost to faults") == 12
        assert page.inner_text(".reason pre").endswith("AND state = 'open'\nfound 5")
        page.click("#pair")
        assert texts(page, "article [data-outcome]") == ["success", "failure, false success"]
        page.press("#results .plot >> nth=0", "Enter")
        assert (choose(page), page.input_value("[name=condition]")) == (24, "rate:1")
