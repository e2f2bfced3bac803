"""The `run` check."""

import json

import pytest

from simrl import EnvironmentSpec, load_scenario
from simrl.core.errors import InputError
from tests.real_servers import episodes
from tests.sandboxes import bash, needs_bubblewrap, on_a_shell

TWIN = """\
tools:
  - name: save
    parameters: {type: object, properties: {text: {type: string}}}
    sql: REPLACE INTO simrl_files VALUES ('sum.sh', :text)
vars: {word: "$(exit 1); it's"}
tasks:
  - id: add
    prompt: Write sum.sh.
    checks: [CHECK]
    solution: [{name: save, arguments: {text: "echo $(($1 + $2))"}}]
"""


@needs_bubblewrap
async def test_the_command_finds_the_workspace_as_it_was_left_and_nothing_else(tmp_path):
    check = {"run": "./link && test ! -e /tmp/mark && printf '\\xff' | cmp - bytes", "prints": "works"}
    setup = "echo 'echo works' > script; ln -s script link; printf '\\xff' > bytes; touch /tmp/mark"
    done, undone = await episodes(on_a_shell(tmp_path, check), [bash(f"{setup}; chmod +x script")], [bash(setup)])
    assert done.grade.success and not undone.grade.success
    assert "found exit code 126" in undone.grade.reasons[0] and "Permission denied" in undone.grade.reasons[0]


@needs_bubblewrap
async def test_the_checks_own_files_win_over_whatever_is_in_their_place(tmp_path):
    path = on_a_shell(tmp_path, {"run": "sh tests/check", "files": {"tests/check": "test -e made"}})
    tricks = ["mkdir tests; echo true > tests/check", "mkdir -p tests/check/x", "echo true > check; ln -s . tests"]
    played = await episodes(path, *([bash(command)] for command in (*tricks, f"{tricks[2]}; touch made")))
    assert [episode.grade.success for episode in played] == [False, False, False, True]


@needs_bubblewrap
async def test_files_keep_their_times_so_that_a_build_knows_what_is_stale(tmp_path):
    check = {"run": "test a.c -nt a.out && test z.c -nt a.out && date -r d +%Y.%N", "prints": "2001.123456789"}
    stale = "mkdir d; touch a.c z.c d/in; touch -d '2001-06-01 12:00:00.123456789' a.out d"
    (episode,) = await episodes(on_a_shell(tmp_path, check), [bash(stale)])
    assert episode.grade.success


@needs_bubblewrap
async def test_it_reads_more_output_than_a_policy_is_shown_and_says_where_that_ends(tmp_path):
    checks = [{"run": f"seq {count}; echo middle; seq {count}", "prints": "middle"} for count in (20_000, 400_000)]
    (episode,) = await episodes(on_a_shell(tmp_path, *checks), [])
    (reason,) = episode.grade.reasons
    assert "seq 400000" in reason and "whose middle was not read" in reason


@needs_bubblewrap
async def test_variables_are_filled_into_the_paths_of_its_files_and_not_into_their_code(tmp_path):
    check = {"run": "python ada.py", "files": {"{name}.py": "name = 'own'; print(f'{name}')"}, "prints": "own"}
    (episode,) = await episodes(on_a_shell(tmp_path, check, vars={"name": "ada"}), [])
    assert episode.grade.success


@needs_bubblewrap
async def test_a_command_that_never_ends_fails_its_check(tmp_path):
    (episode,) = await episodes(on_a_shell(tmp_path, {"run": "sleep 1000", "timeout_s": 0.1}), [])
    assert not episode.grade.success and "found no end in 0.1 s" in episode.grade.reasons[0]


@needs_bubblewrap
def test_on_a_twin_it_runs_on_the_twins_files_and_a_variable_stays_text(write, cli):
    check = {"run": 'bash sum.sh 2 3 && echo "$word" && exit 4', "env": {"word": "{word}"}, "exit_code": 4}
    path = write("twin.yaml", TWIN.replace("CHECK", json.dumps(check | {"prints": [5, "{word}"]})))
    assert cli("check", path, "--seeds", 1, "--json").json["tasks"] == {"add": "verified on 1 draw"}


async def test_without_a_shell_its_substitute_decides_and_needs_no_sandbox(write, play, monkeypatch):
    monkeypatch.setenv("PATH", "")
    path = write(
        "twin.yaml", TWIN.replace("CHECK", "{not: {run: 'true', without_shell: {file: sum.sh, exists: false}}}")
    )
    EnvironmentSpec(load_scenario(path)).check(())
    assert (await play(path, ("save", {"text": ""}))).grade.success and not (await play(path)).grade.success

    with pytest.raises(InputError, match=r"bare.yaml:9: this check runs a command: .* no `bwrap` on PATH"):
        EnvironmentSpec(load_scenario(write("bare.yaml", TWIN.replace("CHECK", "{run: 'true'}")))).check(())
