import inspect
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from simrl import InputError
from simrl.core.errors import RunFailure
from simrl.core.validation import validate
from simrl.rollout.cluster import RaySettings, ray_cluster
from tests.processes import environment_with


@pytest.mark.parametrize(
    ("address", "ambient", "joined"),
    [
        (None, "", None),
        (None, "127.0.0.1:1", "127.0.0.1:1"),  # As under `ray job submit`.
        ("auto", "127.0.0.1:1", "127.0.0.1:1"),
        ("127.0.0.1:2", "127.0.0.1:1", "127.0.0.1:2"),
        ("local", "127.0.0.1:1", None),
        (None, "http://127.0.0.1:8265", None),
        ("auto", "http://127.0.0.1:8265", "auto"),
    ],
)
def test_which_cluster_is_joined(monkeypatch, address, ambient, joined):
    monkeypatch.setenv("RAY_ADDRESS", ambient)
    assert RaySettings(address=address).cluster == joined


@pytest.mark.parametrize(
    ("address", "cause"), [("http://head:8265", "ray job submit"), ("head", "HOST:PORT"), ("head:port", "HOST:PORT")]
)
def test_what_is_not_a_heads_address_is_refused(address, cause):
    with pytest.raises(InputError, match=cause):
        validate(RaySettings, {"address": address})


@pytest.mark.slow
def test_a_head_that_is_not_there_is_an_error_and_not_a_wait():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = RaySettings(address=f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(RunFailure, match=r"cannot join Ray at .*refused"), ray_cluster(settings):
            pass


TWICE = """
import os
from unittest.mock import patch

from simrl.rollout.cluster import RaySettings, ray_cluster

for keep_logs in (True, False):
    with patch.dict(os.environ), ray_cluster(RaySettings(keep_logs=keep_logs)):
        print("up")
"""


@pytest.mark.slow
def test_a_second_private_ray_starts_and_leaves_no_session_folder_unless_asked():
    with TemporaryDirectory() as folder:  # Short, for the sockets in it.
        environment = environment_with(RAY_TMPDIR=folder)
        job = subprocess.run([sys.executable, "-c", TWICE], env=environment, capture_output=True, text=True)
        assert job.stdout == "up\nup\n", job.stderr
        [kept] = Path(folder, "ray").glob("session_*")
        assert (kept / "logs/raylet.out").is_file()


def test_ray_still_has_the_private_parts_that_simrl_rests_on():
    """Before raising the cap on Ray's version, mend rollout/ray_private.py and cluster.py if this fails."""
    from ray._common.usage import usage_lib
    from ray._private import ray_constants, services

    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    # Read and never run: Ray must ask the clouds' metadata addresses only where the file in HOME is missing.
    with_the_file, without = inspect.getsource(usage_lib.get_cluster_config_to_report).split("FileNotFoundError")
    assert ("metadata_requests" in with_the_file, "metadata_requests" in without) == (False, True)
    head = Path(services.__file__).parents[1] / "dashboard/modules/usage_stats/usage_stats_head.py"
    assert '"~/ray_bootstrap_config.yaml"' in head.read_text()
