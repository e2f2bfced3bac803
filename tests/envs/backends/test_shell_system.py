"""`real: {shell: ...}`, as a scenario's author meets it."""

import pytest

from simrl import Call, EnvironmentSpec, load_scenario, make_task
from simrl.core.errors import EnvironmentFailure, InputError
from tests.real_servers import episodes, no_process_left, said  # noqa: F401
from tests.sandboxes import bash, needs_bubblewrap, on_a_shell, tool

FILE_TOOLS = [tool("read_file", "path"), tool("write_file", "path", "content"), tool("edit_file", "path", "old", "new")]


@needs_bubblewrap
async def test_each_episode_starts_from_the_tasks_files_and_the_checks_read_what_it_left(tmp_path):
    files = {"bin/greet": "#!/bin/sh\necho hello", "empty": None}
    path = on_a_shell(tmp_path, {"file": "out", "equals": "hello\n"}, files=files)
    first, second = await episodes(
        path, [bash("bin/greet > out; touch /tmp/left; echo oops >&2; exit 3")], [bash("ls . /tmp"), bash("")]
    )
    assert said(first) == ["oops\n[exit code 3]"] and first.grade.success and not first.turns[0].is_error
    assert said(second) == [".:\nbin\nempty\n\n/tmp:\nhome\n[exit code 0]", "[exit code 0]"]
    assert not second.grade.success


@needs_bubblewrap
async def test_the_file_tools(tmp_path):
    (episode,) = await episodes(
        on_a_shell(tmp_path, tools=FILE_TOOLS),
        [
            ("write_file", {"path": "new/-a $(b)", "content": "é é\r\nx\n"}),
            ("edit_file", {"path": "new/-a $(b)", "old": "é", "new": "e"}),
            ("edit_file", {"path": "/workspace/new/-a $(b)", "old": "x", "new": "y"}),
            ("read_file", {"path": "new/-a $(b)"}),
            ("read_file", {"path": __file__}),
            ("write_file", {"path": "/etc/passwd", "content": ""}),
            ("read_file", {}),
        ],
    )
    assert [(turn.observation, turn.is_error) for turn in episode.turns] == [
        ("Wrote new/-a $(b).", False),
        ("Error: the old text must occur exactly once in new/-a $(b), and it occurs 2 times.", True),
        ("Edited /workspace/new/-a $(b).", False),
        ("é é\r\ny\n", False),
        (f"Error: {__file__}: No such file or directory", True),
        ("Error: /etc/passwd: Read-only file system", True),
        ("Invalid arguments for read_file: path must be text.", True),
    ]


@needs_bubblewrap
async def test_a_tools_script_gets_its_arguments_as_text_and_a_shell_may_have_any_name(tmp_path):
    real = {
        "shell": {"tools": {"find_text": 'grep -F -- "$the_text" notes'}},
        "reset": bash_call("echo '$(id)' > notes"),
    }
    path = on_a_shell(tmp_path, real=real, tools=[tool("find_text", "the-text"), tool("execute", "command")])
    calls = [("find_text", {"the-text": text, "PATH": "/nowhere"}) for text in ("$(id)", '"; touch made; "')]
    (episode,) = await episodes(path, [*calls, ("execute", {"command": "ls"})])
    assert said(episode) == ["$(id)\n", "[exit code 1]", "notes\n[exit code 0]"]
    assert [turn.is_error for turn in episode.turns] == [False, True, False]


@needs_bubblewrap
async def test_the_terminal_takes_control_keys_by_name(tmp_path):
    path = on_a_shell(tmp_path, {"file": "note", "equals": "text\n"}, tools=[tool("terminal", "keystrokes")])
    keys = [("cat > note\n", 0), ("text\n", 0), ("C-d", 30), ("sleep 1000\n", 0), ("C-c", 30)]
    (episode,) = await episodes(path, [("terminal", {"keystrokes": k, "duration": d}) for k, d in keys])
    assert said(episode)[-1] == "^C\nagent@sandbox:/workspace$" and episode.grade.success


def bash_call(command):
    return {"name": "bash", "arguments": {"command": command}}


@needs_bubblewrap
async def test_what_a_policy_does_to_its_sandbox_is_graded_and_never_dropped(tmp_path):
    path = on_a_shell(tmp_path, {"file": "z", "exists": False}, files={"z": ""}, real={"shell": {"disk_mb": 1}})
    swollen, locked = await episodes(path, [bash("truncate -s 1M a b")], [bash("chmod 0 ."), bash("ls")])
    assert swollen.grade.failed_checks == ("the workspace holds more than 1 MB",) and swollen.grade.reward == 0
    assert said(locked)[1] == "Error: Permission denied" and not locked.grade.success


@needs_bubblewrap
async def test_a_command_past_the_time_limit_is_an_error_that_the_policy_reads(tmp_path):
    (episode,) = await episodes(on_a_shell(tmp_path, real={"timeout_s": 0.1}), [bash("sleep 1000")])
    assert said(episode) == ["[killed: over the limit of 0.1 s]"] and episode.turns[0].is_error and episode.grade


@needs_bubblewrap
async def test_faults_and_their_conditions_work_over_a_shell(tmp_path):
    when = "EXISTS (SELECT 1 FROM simrl_files WHERE path = 'lock')"
    fault = {"name": "locked", "when": when, "effect": {"kind": "error", "message": "locked"}}
    scenario = load_scenario(on_a_shell(tmp_path, {"file": "lock", "exists": True}, perturbations=[fault]))
    async with EnvironmentSpec(scenario, "real").opened() as environment:
        await environment.reset(make_task(scenario))
        turns = [await environment.step(Call(*bash(command))) for command in ("touch lock", "rm lock")]
        assert [turn.observation for turn in turns] == ["[exit code 0]", "locked"]
        assert (await environment.grade("")).success


@needs_bubblewrap
async def test_files_that_do_not_fit_fail_the_environment(tmp_path):
    (episode,) = await episodes(on_a_shell(tmp_path, files={"a": "x" * 1_100_000}, real={"shell": {"disk_mb": 1}}), [])
    assert episode.failure.endswith("state.files cannot be written to the sandbox: No space left on device")


@pytest.mark.parametrize(
    ("bwrap", "cause"),
    [(None, "there is no `bwrap` on PATH"), ("echo no namespaces >&2; exit 1", "could not make one (no namespaces)")],
)
async def test_without_a_working_bubblewrap_nothing_runs(tmp_path, monkeypatch, bwrap, cause):
    for program in ("bwrap", "setpriv") if bwrap else ():
        (tmp_path / program).write_text(f"#!/bin/sh\n{bwrap}\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    spec = EnvironmentSpec(load_scenario(on_a_shell(tmp_path)), "real")
    with pytest.raises(InputError) as refusal:
        spec.check(())
    assert "shell.json:" in str(refusal.value) and cause in str(refusal.value)
    async with spec.opened() as environment:
        with pytest.raises(EnvironmentFailure) as failure:
            await environment.reset(make_task(spec.scenario))
    assert cause in str(failure.value)


@needs_bubblewrap
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tools": [tool("deploy")]}, "the shell cannot answer 'deploy': give it a script in real.shell.tools"),
        ({"real": {"shell": {"tools": {"bsh": "true"}}}}, "there is no tool 'bsh'; did you mean 'bash'?"),
        ({"real": {"shell": {"packages": ["simrl-absent"]}}}, "needs the Python package 'simrl-absent'"),
        ({"real": {"shell": {"mounts": ["/no/such/folder"]}}}, "/no/such/folder, which does not exist"),
        ({"real": {"shell": {"mounts": ["data"]}}}, "'data' must be an absolute path"),
        ({"real": {"shell": {"memory": 1}}}, "memory_mb"),
        ({"real": {"snapshot": "bash"}}, "a shell takes no snapshot"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, cli, keys, cause):
    result = cli("play", on_a_shell(tmp_path, **keys), "--env", "real")
    assert result.code == 2 and "shell.json:" in result.err and cause in result.err
