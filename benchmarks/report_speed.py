"""How long a report of 10,000 synthetic episodes takes to write, to open in Chromium and to filter.

Each episode has 8 turns with replies of 500 random characters, which compress worse than real ones.
"""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

sys.path.insert(0, str(Path(__file__).parents[1]))

from simrl.runs.report.page import write_report
from tests.runs.chromium import CHROMIUM, launched_chromium
from tests.runs.synthetic import write_experiment

REPEATS = 5
# From the change of a filter to the frame after the one that shows its result.
TIME_A_FILTER = """async ([name, value]) => {
    const control = document.querySelector(`[name=${name}]`), start = performance.now();
    control.value = value;
    control.dispatchEvent(new Event("input", {bubbles: true}));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""


def write_runs(folder):
    random = Random(0)

    def lengthen(phase, condition, episode):
        turns = (replace(turn, observation=random.randbytes(250).hex()) for turn in (episode.turns * 8)[:8])
        return replace(episode, turns=tuple(turns))

    # 2 seeds x (7 batches at the start + 7 and 5 after the two arms) x 100 tasks, and 4 runs x 155 steps x 10.
    skills = {"controlled": 0.9, "real_perturbed": 0.9}
    write_experiment(folder, skills, seeds=(0, 1), tasks=100, steps=155, group_size=10, edit=lengthen)


def time_page(browser, path):
    with browser.new_context() as context:
        page = context.new_page()
        start = perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#list li")
        times = {"open": 1000 * (perf_counter() - start)}
        assert page.inner_text("#count") == "9,200 episodes · 800 more repeat these tasks in a simulator"
        times["first text search"] = page.evaluate(TIME_A_FILTER, ["text", "abc"])
        times["later text search"] = page.evaluate(TIME_A_FILTER, ["text", "abcd"])
        page.evaluate(TIME_A_FILTER, ["text", ""])
        times["filter by fault"] = page.evaluate(TIME_A_FILTER, ["fault", "partial"])
        return times


def main():
    if not CHROMIUM:
        sys.exit("there is no Chromium on PATH")
    with TemporaryDirectory() as name:
        folder, path = Path(name), Path(name, "report.html")
        write_runs(folder)
        start = perf_counter()
        write_report([folder], path, episodes=10_000)
        print(f"write: {perf_counter() - start:.1f} s, {path.stat().st_size / 1e6:.1f} MB")
        with launched_chromium() as browser:
            rounds = [time_page(browser, path) for _ in range(REPEATS)]
    for action in rounds[0]:
        print(f"{action}: {median(times[action] for times in rounds):.0f} ms (median of {REPEATS})")


if __name__ == "__main__":
    main()
