"""A scenario's Python cannot hang simrl, end it, or write to its standard output."""

import asyncio
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from simrl import InputError, load_scenario, make_task
from simrl.rollout.scripted import TeacherAgent
from simrl.scenario.time_limit import within

SPIN = "while True: pass"
SWALLOW = "while True:\n      try: time.sleep(60)\n      except Exception: pass"
BACKTRACK = "re.match('(a+)+$', 'a' * 64 + 'b')"
SWALLOW_ALL = "while True:\n      try: {}\n      except: pass"
QUERY = "self.state.query('WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n LIMIT 500000) SELECT count(*) FROM n')"
LATE = "try: time.sleep(60)\n    except: return 'ok'"
ACT, LIST = ("act", {}), ("list_issues", {"label": "docs"})


@pytest.fixture
def twin(tracker, write):
    """twin(body) is the path of a scenario whose tool `act` runs that code, from line 5 of its file."""

    def twin(body, seconds=0.2):
        head = (
            "import os, re, sys, time\nclass Twin:\n  def __init__(self, state): self.state = state\n  def act(self):"
        )
        write("twin.py", f"{head}\n    {body}")
        task = "{id: close, solution: [{name: act}, {name: close_issues, arguments: {ids: [1, 2, 3, 4, 5]}}]}"
        return tracker(f"twin: twin.py:Twin\ntools: [{{name: act}}]\nlimits: {{python_s: {seconds}}}\ntasks: [{task}]")

    return twin


@pytest.mark.parametrize(
    "body",
    [
        SPIN,
        "time.sleep(600)",
        SWALLOW,
        BACKTRACK,
        f"while True: {QUERY}",
        *map(SWALLOW_ALL.format, ["time.sleep(60)", QUERY]),
    ],
)
async def test_a_twin_that_hangs_fails_the_episode_at_its_line(twin, play, body):
    episode = await play(twin(body), ACT)
    assert episode.reward is None
    assert "twin.py:" in episode.failure and "still running after 0.2 s (limits.python_s)" in episode.failure


async def test_a_twin_that_catches_its_interruption_still_fails_the_episode(twin, play):
    assert "still running after 0.2 s" in (await play(twin(LATE), ACT)).failure


@pytest.mark.parametrize("body", [SPIN, f"while True: {QUERY}"])
def test_a_loop_is_stopped_off_the_main_thread_too_and_the_thread_goes_on(twin, play, body):
    path = twin(body)
    with ThreadPoolExecutor(1) as thread:
        hung, following = (thread.submit(asyncio.run, play(path, call)).result() for call in (ACT, LIST))
    assert "twin.py:5: TimeoutError" in hung.failure and following.status == "done"


def test_a_worker_whose_thread_cannot_be_stopped_says_where_and_exits():
    program = f"""if True:
        import re, runpy, sys, threading
        limit = runpy.run_path(sys.argv[1])
        limit["within"].__globals__["_GRACE_S"] = 0
        limit["end_process_when_stuck"]()
        threading.Thread(target=limit["within"], args=(0.1, lambda: {BACKTRACK})).start()
    """
    done = subprocess.run([sys.executable, "-c", program, within.__code__.co_filename], capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGALRM and b"in match" in done.stderr


def test_the_hosts_own_alarm_is_put_back():
    before = signal.signal(signal.SIGALRM, print), signal.setitimer(signal.ITIMER_REAL, 500)
    within(1, lambda: within(None, int))
    left, handler = signal.setitimer(signal.ITIMER_REAL, *before[1]), signal.signal(signal.SIGALRM, before[0])
    assert (left[0] > 100, left[1], handler) == (True, 0, print)


@pytest.mark.parametrize("body", ["sys.exit()", "sys.exit(0)", "raise SystemExit('bye')"])
def test_a_twin_that_exits_fails_check(twin, cli, body):
    result = cli("check", twin(body))
    assert (result.code, "twin.py:5: RuntimeError: it called sys.exit(" in result.err) == (2, True)


@pytest.mark.parametrize(("body", "cause"), [(SPIN, "still running"), ("raise SystemExit", "it called sys.exit")])
async def test_a_generator_and_a_teacher_are_held_to_the_same(tracker, write, body, cause):
    write("own.py", f"def draw(rng):\n  {body}\ndef teach(task, rng):\n  {body}\n  yield")
    with pytest.raises(InputError, match=rf"own.py:2: .*{cause}"):
        load_scenario(tracker("limits: {python_s: 0.2}\ntasks: [{id: drawn, generator: own.py:draw}]"))
    scenario = load_scenario(tracker("limits: {python_s: 0.2}\nteacher: own.py:teach"))
    with pytest.raises(InputError, match=rf"own.py:4: .*{cause}"):
        await TeacherAgent(scenario.teacher, make_task(scenario)).act([])


def test_what_a_twin_prints_in_any_way_goes_to_standard_error(twin, write):
    path = twin("print('one'); os.system('echo two'); os.write(1, b'three'); return 'ok'\nprint('loaded')", 60)
    command = [sys.executable, "-m", "simrl", "play", path, "--json", "--calls", write("c.jsonl", '{"name": "act"}')]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["turns"][0]["observation"] == "ok"
    assert done.stderr.split() == ["loaded", "one", "two", "three"]
