import socket
import subprocess
import sys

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

for _ in range(2):
    with patch.dict(os.environ), ray_cluster(RaySettings()):
        print("up")
"""


@pytest.mark.slow
def test_a_second_private_ray_starts_after_the_environment_was_put_back():
    job = subprocess.run([sys.executable, "-c", TWICE], env=environment_with(), capture_output=True, text=True)
    assert job.stdout == "up\nup\n", job.stderr
