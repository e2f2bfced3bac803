import os
import signal
import time

import pytest

from simrl.models.chat import LaunchSettings
from simrl.models.vllm_server import VllmServer
from tests.rollout.launching import fake_vllm

pytestmark = pytest.mark.slow


def test_a_server_comes_back_from_any_number_of_crashes_and_needs_no_log_folder(tmp_path):
    pids = tmp_path / "pids"
    launch = LaunchSettings(model="works", executable=fake_vllm(tmp_path), env={"PID_FILE": str(pids)}, gpus=0)
    server = VllmServer(launch, "name", None, pids / "a file is no folder" / "vllm.log")
    pids.touch()
    server.start("127.0.0.1")
    try:
        for starts in range(2, 6):
            os.kill(int(pids.read_text().split()[-2]), signal.SIGKILL)
            deadline = time.monotonic() + 60
            while not (pids.read_text().count("\n") == starts and server.is_healthy()):
                assert time.monotonic() < deadline, f"start {starts} never came"
                time.sleep(0.05)
            time.sleep(0.3)  # For the server to see as much.
    finally:
        server.stop()
    assert not server.is_healthy()
