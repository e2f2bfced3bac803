import pickle
import shutil

import pytest

from simrl import InputError, load_scenario
from simrl.envs.backends import check_real_training, real_system


@pytest.mark.parametrize(
    ("real", "problem"),
    [
        ("", "has no real server"),
        ("real: {timeout_s: 3}", "tracker.yaml:2: real: give either command"),
        ("real: {command: [a], url: 'http://127.0.0.1'}", "give either command"),
        ("real: {command: python server.py}", "real.command: expected a list"),
        ("real: {command: [python server.py]}", "no program 'python server.py' to run; write the command as a list"),
        ("real: {url: 'localhost:8000'}", "must start with http://"),
        ("real: {url: 'http://127.0.0.1', env: {A: b}}", "a url takes headers"),
        ("real: {command: [a], headers: {A: b}}", "a command takes env"),
        ("real: {command: [a], error_pattern: '('}", "not a regular expression"),
        ("real: {command: [a], resue: true}", "did you mean 'reuse'"),
        ("real: {command: [a], env: {A: {fromenv: B}}}", "did you mean 'from_env'"),
        ("real:\n  url:\n    from_env: SIMRL_UNSET\n  snapshot: x", "tracker.yaml:4: .* SIMRL_UNSET is not set"),
        ("real: {url: 'http://127.0.0.1'}", r"base.yaml:\d+: task 'close' checks state .* real.snapshot"),
    ],
)
def test_a_real_server_that_could_not_work_is_refused_with_its_line(tracker, real, problem):
    with pytest.raises(InputError, match=problem):
        real_system(load_scenario(tracker(real))).check()


@pytest.mark.parametrize(
    ("real", "problem"),
    [
        ("real: {command: [python, '{workdir}']}", 'pass "{database}" in real.command'),
        (
            "real: {command: [python, '{database}']}\ntasks: [{id: close, checks: [{file: a, exists: true}]}]",
            'tracker.yaml:3: .* pass "{workdir}"',
        ),
    ],
)
def test_a_command_whose_state_cannot_be_read_may_be_tried_but_not_trained_on(tracker, real, problem, capsys):
    scenario = load_scenario(tracker(real))
    real_system(scenario).check()
    assert "cannot be read from the real server" in capsys.readouterr().err
    with pytest.raises(InputError, match=problem):
        check_real_training(scenario)


def test_where_a_scenario_is_kept_changes_its_servers_folder_and_not_its_fingerprint(tracker, tmp_path_factory):
    path = tracker("real: {command: [python, server.py, '{database}']}")
    elsewhere = shutil.copytree(path.parent, tmp_path_factory.mktemp("elsewhere"), dirs_exist_ok=True)
    here, there = load_scenario(path), pickle.loads(pickle.dumps(load_scenario(elsewhere / path.name)))
    assert (here.real.folder, there.real.folder) == (path.parent, elsewhere)
    assert here.fingerprint() == there.fingerprint()


def test_check_notes_a_command_whose_state_cannot_be_read(tracker, cli):
    [note] = cli("check", tracker("real: {command: [python, server.py]}"), "--json").json["notes"]
    assert 'pass "{database}" in real.command' in note
    assert cli("check", tracker("real: {command: [python, '{database}']}"), "--json").json["notes"] == []
