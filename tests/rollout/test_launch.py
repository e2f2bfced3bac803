import asyncio
import json
import os
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from threading import Event, current_thread, main_thread
from types import SimpleNamespace
from urllib.request import urlopen

import psutil
import pytest

from simrl.core.calls import json_or_text
from simrl.core.errors import RunFailure
from simrl.models.chat import ContextOverflow, LaunchSettings, ModelSettings
from simrl.models.clients.vllm_server import VllmServer
from simrl.models.opening import open_model
from simrl.rollout.cluster import RaySettings, ray_cluster
from tests.rollout.launching import fake_vllm
from tests.servers import small_vllm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def launched():
    from simrl.rollout.launch import launched  # It imports Ray, and the cluster must keep to loopback all the same.

    with ray_cluster(RaySettings(), num_gpus=4):
        yield launched


@pytest.fixture
def fake(tmp_path):
    """fake("crashes") gives settings that launch the stand-in for vLLM."""
    common = {"executable": fake_vllm(tmp_path), "env": {"PID_FILE": str(tmp_path / "pids")}, "gpus": 0}
    return lambda model="works", **changes: ModelSettings(launch=LaunchSettings(model=model, **common | changes))


def eventually(condition):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.1)
    pytest.fail("it never came to pass")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_ended(tmp_path, count):
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert len(pids) == count
    eventually(lambda: not any(map(is_running, pids)))


def seen_by(url):
    with urlopen(url) as response:
        return json.load(response)


def test_replicas_get_gpus_of_their_own_and_end_with_the_block(launched, fake, tmp_path):
    with launched(fake(replicas=2, gpus=2, arguments=["--note=$HOME; a b"]), tmp_path / "logs") as settings:
        first, second = map(seen_by, settings.urls)
    assert settings.name == "works"
    assert sorted(f"{first['gpus']},{second['gpus']}".split(",")) == ["0", "1", "2", "3"]
    assert first["options"].items() >= {"--tensor-parallel-size": "2", "--host": "127.0.0.1"}.items()
    assert first["options"]["--note"] == "$HOME; a b"
    assert "/health" in (tmp_path / "logs" / "vllm-1.log").read_text()
    assert_all_ended(tmp_path, 4)


def test_running_servers_are_used_in_place_of_launching(launched, fake):
    attached = fake("crashes").model_copy(update={"urls": ("http://127.0.0.1:1/v1",)})
    for settings in (attached, ModelSettings()):
        with launched(settings) as given:
            assert given is settings


def test_gpus_that_are_taken_are_not_waited_for_without_end(launched, fake, monkeypatch):
    with launched(fake(gpus=3)):
        monkeypatch.setattr("simrl.rollout.launch._PLACEMENT_TIMEOUT_S", 1)
        with pytest.raises(RunFailure, match="no free GPUs"), launched(fake(gpus=2)):
            pass


def test_a_missing_vllm_is_named(launched, fake):
    with pytest.raises(RunFailure, match="cannot find 'no-such-vllm'"), launched(fake(executable="no-such-vllm")):
        pass


def test_a_server_that_never_gets_healthy_is_stopped_and_its_log_quoted(launched, fake, tmp_path):
    cause = r"(?s)not healthy after .* 3 s.*loading weights"
    with pytest.raises(RunFailure, match=cause), launched(fake("hangs", startup_timeout_s=3)):
        pass
    assert_all_ended(tmp_path, 2)


def test_a_crash_at_start_quotes_its_cause_without_the_key(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    server = VllmServer(fake("crashes").launch, "name", "MY_KEY", None)
    with pytest.raises(RunFailure, match=r"(?s)code 1.*OutOfMemoryError: the cause, with \[key\].*see above"):
        server.start("127.0.0.1")
    server.stop()
    assert_all_ended(tmp_path, 2)


@pytest.mark.parametrize("job_ends", [True, False])
def test_a_server_that_dies_is_reported_unless_its_job_is_ending_too(fake, capsys, monkeypatch, job_ends):
    watchers, delay_is_over = [], Event()

    def sleep(seconds):
        if current_thread() is main_thread() or delay_is_over.is_set():
            return time.sleep(seconds)
        watchers.append(current_thread())
        return delay_is_over.wait()

    monkeypatch.setattr("simrl.models.clients.vllm_server.time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
    server = VllmServer(fake().launch, "name", None, None)
    os.kill(seen_by(server.start("127.0.0.1"))["pid"], signal.SIGKILL)
    [watcher] = eventually(lambda: watchers)
    if not job_ends:
        delay_is_over.set()
        eventually(server.is_healthy)
    server.stop()
    delay_is_over.set()
    watcher.join(90)
    assert ("is being started again" in capsys.readouterr().err) != job_ends


def test_a_replica_that_crashes_later_comes_back_at_its_url(launched, fake, tmp_path):
    with launched(fake()) as settings:
        first = seen_by(settings.urls[0])["pid"]
        os.kill(first, signal.SIGKILL)
        eventually(lambda: seen_by(settings.urls[0])["pid"] != first)
    assert_all_ended(tmp_path, 4)


@pytest.mark.skipif(not shutil.which(small_vllm().launch.executable), reason="vLLM is not on PATH or in SIMRL_VLLM")
def test_the_real_vllm_is_launched_and_used(launched):
    story = [{"role": "system", "content": "You answer briefly. " * 80}]
    question = [*story, {"role": "user", "content": "What is the capital of France?"}]
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}

    async def use(settings):
        model, meter = open_model(settings), Counter()
        roomless = open_model(settings.model_copy(update={"max_tokens": 100_000}))
        try:
            first = await model.complete(question, key="k", seed=1)
            assert "Paris" in first.text
            assert await model.count_tokens(question) == first.prompt_tokens
            assert await model.context_length() == 4096
            shaped = await model.complete(question, key="k", json_schema=schema, meter=meter)
            assert json_or_text(shaped.text) == {"city": "Paris"}
            assert meter["simulator_cached_tokens"] > first.prompt_tokens / 2
            assert (await roomless.complete(question, key="k")).text == first.text
            with pytest.raises(ContextOverflow):
                await model.complete(story * 20, key="k")
            with pytest.raises(RunFailure, match="tool calling on"):
                await model.complete(question, key="k", tools=[{"type": "function", "function": {"name": "f"}}])
        finally:
            await model.close()
            await roomless.close()

    with launched(small_vllm()) as settings:
        asyncio.run(use(settings))
        servers = [p for p in psutil.Process().children(recursive=True) if "vllm" in p.name().lower()]
    assert servers
    eventually(lambda: not any(is_running(server.pid) for server in servers))
