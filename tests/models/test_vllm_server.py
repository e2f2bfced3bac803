import os
import signal
from queue import Queue

import pytest

from simrl.models.chat import LaunchSettings
from simrl.models.clients.vllm_server import VllmServer
from tests.rollout.launching import fake_vllm

pytestmark = pytest.mark.slow


class Watched(VllmServer):
    """Says when it has seen its process healthy. A crash before then would count as a failure to start."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.came_up = Queue()

    def is_healthy(self):
        if healthy := super().is_healthy():
            self.came_up.put(True)
        return healthy


def test_a_server_comes_back_from_any_number_of_crashes_and_needs_no_log_folder(tmp_path):
    pids = tmp_path / "pids"
    launch = LaunchSettings(model="works", executable=fake_vllm(tmp_path), env={"PID_FILE": str(pids)}, gpus=0)
    server = Watched(launch, "name", None, pids / "a file is no folder" / "vllm.log")
    pids.touch()
    server.start("127.0.0.1")
    try:
        server.came_up.get_nowait()
        for starts in range(2, 6):
            os.kill(int(pids.read_text().split()[-2]), signal.SIGKILL)
            server.came_up.get(timeout=60)
            assert pids.read_text().count("\n") == starts
    finally:
        server.stop()
    assert not server.is_healthy()
