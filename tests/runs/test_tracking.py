from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil
import pytest

from simrl.core.errors import InputError, RunFailure
from simrl.core.validation import validate
from simrl.runs.folder import claim
from simrl.runs.tracking import WandbSettings, check_login, tracking


def settings(**changes):
    return validate(WandbSettings, {"mode": "online", "project": "simrl", "entity": None} | changes)


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_error(401)


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """With nobody's credentials, and a server of the test's own that refuses every key."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Refusing)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    private = {"HOME": tmp_path, "NETRC": tmp_path / "netrc", "WANDB_CONFIG_DIR": tmp_path}
    for name, value in (private | {"WANDB_BASE_URL": url, "WANDB_ERROR_REPORTING": "false"}).items():
        monkeypatch.setenv(name, str(value))
    import wandb

    wandb.teardown()
    yield wandb
    wandb.teardown()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("project", ["team/simrl", "a:b", "x" * 129])
def test_a_project_name_that_wandb_refuses_is_refused_before_the_run(project):
    with pytest.raises(InputError, match="project: wandb takes up to 128 characters"):
        settings(project=project)


@pytest.mark.slow
def test_a_mangled_key_is_named(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "not a key")
    with pytest.raises(RunFailure, match="wandb: WANDB_API_KEY invalid"):
        check_login(settings())


@pytest.mark.slow
def test_a_key_is_found_though_the_shell_says_offline(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    with pytest.raises(InputError, match="needs a key"):
        check_login(settings())
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    check_login(settings())


@pytest.mark.slow
def test_a_server_that_refuses_the_key_ends_the_run_with_the_cause(wandb, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    refused = pytest.raises(RunFailure, match=r"(?s)wandb: .*401.*wandb.mode=offline")
    with claim(tmp_path / "run", {}, 1) as folder, refused, tracking(settings(), folder, {}):
        pass


@pytest.mark.slow
def test_offline_a_step_is_kept_in_the_runs_folder(wandb, tmp_path):
    with claim(tmp_path / "run", {}, 1) as folder, tracking(settings(mode="offline"), folder, {}) as tracker:
        tracker.log_step(1, {"reward": 0.5}, [])
    assert any(folder.path.glob("wandb/offline-run-*/run-*.wandb"))


@pytest.mark.slow
def test_an_interruption_that_also_ends_wandbs_process_stays_the_cause(wandb, tmp_path):
    before, offline = set(psutil.Process().children()), settings(mode="offline")
    with claim(tmp_path / "run", {}, 1) as folder, pytest.raises(KeyboardInterrupt), tracking(offline, folder, {}):
        (core,) = set(psutil.Process().children()) - before
        core.kill()
        raise KeyboardInterrupt
