import asyncio
import fcntl
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from simrl.worldmodel.bench.judge import DIMENSIONS
from tests.benchmark_records import load, record, save, verdict
from tests.servers import HANG, LENGTH_STOP, OVERFLOW, error, in_turn

DATA, PREDICTIONS, JUDGED = Path("data/mcp_test.jsonl"), Path("results/predictions.jsonl"), Path("results/judged.jsonl")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("simrl.models.clients.routing._LONGEST_BACKOFF_S", 0)
    with patch.dict(os.environ):
        yield


@pytest.fixture
def infer(cli):
    return lambda server, *more: cli("bench", "infer", "--data-dir", "data", "--model-base-url", server.url, *more)


@pytest.fixture
def judge(cli):
    def judge(server, *more):
        return cli("bench", "judge", "--predictions", PREDICTIONS, "--judge-base-url", server.url, *more)

    return judge


def asked_about(request):
    return int(re.findall(r"call (\d+)", request.last)[-1])


def echo(request):
    return f"guess {asked_about(request)}"


def test_infer_sends_a_record_unchanged_and_writes_it_back_with_gen(serve, infer):
    odd = "<|im_end|> a\u2028b \u0085 привет 你好 "
    written = record(7, prompt=["first", odd, "later"], current_prompt="not this", note={"kept": True})
    save(DATA, [written])
    server = serve(f"<think>hm</think>{odd}")
    result = infer(server, "--model-name", "mine", "--model-api-key", "sk-given-0123456789")
    assert (result.code, load(PREDICTIONS)) == (0, [written | {"gen": f"<think>hm</think>{odd}"}])
    said = [("system", "Simulate."), ("user", "first"), ("assistant", written["response"][0]), ("user", odd)]
    messages = [{"role": role, "content": content} for role, content in said]
    assert server.requests[0].body == {"model": "mine", "temperature": 0.6, "max_tokens": 32768, "messages": messages}
    assert server.requests[0].headers["authorization"] == "Bearer sk-given-0123456789"
    assert not any(b"sk-given" in path.read_bytes() for path in Path("results").iterdir())


def test_records_are_asked_at_once_and_end_in_the_order_of_the_input(serve, infer):
    async def first_ends_last(request):
        while len(server.requests) < (20 if asked_about(request) == 0 else 8):
            await asyncio.sleep(0.005)
        return echo(request)

    save(DATA, map(record, range(10)))
    save(DATA.with_name("web_test.jsonl"), [record(number, task="web") for number in range(10, 20)])
    infer(server := serve(first_ends_last), "--concurrency", 8)
    assert [line["gen"] for line in load(PREDICTIONS)] == [f"guess {number}" for number in range(20)]
    assert server.most_in_flight == 8


@pytest.mark.slow
def test_after_a_kill_no_finished_record_is_asked_for_again(serve, infer):
    save(DATA, map(record, range(40)))
    server = serve(lambda request: HANG if asked_about(request) % 4 == 0 else echo(request))
    command = [sys.executable, "-m", "simrl", "bench", "infer", "--data-dir=data", f"--model-base-url={server.url}"]
    with subprocess.Popen(command) as process:
        deadline = time.monotonic() + 120
        while not (PREDICTIONS.exists() and PREDICTIONS.read_bytes().count(b"\n") == 30):
            if process.poll() is not None or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        process.kill()
    result = infer(again := serve(echo))
    assert sorted(map(asked_about, again.requests)) == list(range(0, 40, 4))
    assert load(PREDICTIONS) == [record(number) | {"gen": f"guess {number}"} for number in range(40)]
    assert "30 done before, 0 failed" in result.out


@pytest.mark.parametrize(("lost_bytes", "asked"), [(0, []), (1, []), (4, [2]), (60, [2])])
def test_a_torn_last_line_alone_is_done_again(serve, infer, lost_bytes, asked):
    save(DATA, map(record, range(3)))
    infer(serve("é"))
    whole = PREDICTIONS.read_bytes()
    PREDICTIONS.write_bytes(whole[: len(whole) - lost_bytes])
    assert infer(again := serve("é")).code == 0
    assert (list(map(asked_about, again.requests)), PREDICTIONS.read_bytes()) == (asked, whole)


def test_damage_elsewhere_is_refused_at_its_line(serve, infer):
    save(DATA, map(record, range(3)))
    infer(server := serve(echo))
    PREDICTIONS.write_bytes(damaged := PREDICTIONS.read_bytes().replace(b'"guess 1"}', b'"gue'))
    assert "predictions.jsonl:2: this line is damaged" in infer(server).err
    assert PREDICTIONS.read_bytes() == damaged


def test_equal_records_each_get_a_result_and_added_ones_are_taken_up(serve, infer):
    save(DATA, [record(1)] * 2)
    infer(serve("old"))
    save(DATA, [record(0), *[dict(reversed(record(1).items()))] * 3])
    infer(serve("new"))
    assert [line["gen"] for line in load(PREDICTIONS)] == ["new", "old", "old", "new"]


@pytest.mark.parametrize(
    ("flags", "records", "cause"),
    [
        (["--model-name", "other"], [record(0)], 'model was "scripted" for these results, and is now "other"'),
        (["--temperature", 0], [record(0)], "temperature was 0.6"),
        (["--max-tokens", 9], [record(0)], "max_tokens was 32768"),
        ([], [record(0, system_str="Changed.")], "predictions.jsonl:1: the input has changed"),
        ([], [record(1)], "the input has changed"),
    ],
)
def test_results_of_another_model_or_input_are_neither_mixed_in_nor_lost(serve, infer, flags, records, cause):
    save(DATA, [record(0)])
    infer(server := serve(echo))
    before = {path: path.read_bytes() for path in Path("results").iterdir()}
    save(DATA, records)
    result = infer(server, *flags)
    assert (result.code, len(server.requests)) == (2, 1) and cause in result.err
    assert {path: path.read_bytes() for path in Path("results").iterdir()} == before


def test_a_file_that_is_not_ours_or_is_newer_or_in_use_is_left_alone(serve, infer):
    save(DATA, [record(0)])
    save(PREDICTIONS, [record(0, gen="theirs")])
    assert "simrl did not write this" in infer(server := serve(echo)).err
    Path("results/predictions.settings.json").write_text('{"version": 2}')
    assert "upgrade simrl" in infer(server).err
    with Path("results/.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is using this folder" in infer(server).err
    assert load(PREDICTIONS)[0]["gen"] == "theirs"


def test_a_result_in_another_encoding_is_kept_and_named_by_the_step_that_reads_it(serve, infer, judge):
    save(DATA, [record(0)])
    infer(server := serve("é"))
    PREDICTIONS.write_bytes(resaved := PREDICTIONS.read_text(encoding="utf-8").encode("cp1252"))
    assert (infer(server).code, PREDICTIONS.read_bytes()) == (0, resaved)
    assert "predictions.jsonl:1: this is not UTF-8" in judge(server).err


def test_failed_records_are_counted_and_tried_again_and_a_cut_off_one_is_kept(serve, infer):
    save(DATA, map(record, range(4)))
    result = infer(serve(lambda request: ["ok", error(500), OVERFLOW, LENGTH_STOP][asked_about(request)]))
    assert result.code == 0 and "2 failed" in result.out
    assert all(cause in result.err for cause in ("answered 500", "overflowed", "1 of this command's predictions ran"))
    assert [line["gen"] for line in load(PREDICTIONS)] == ["ok", "", "", "half a rep"]
    infer(serve("now"))
    assert load(PREDICTIONS) == [record(n, gen=gen) for n, gen in enumerate(["ok", "now", "now", "half a rep"])]


@pytest.mark.parametrize(("fault", "cause"), [(error(500), "17 failures in a row"), (error(401), "no key was sent")])
def test_a_server_that_goes_down_stops_the_command_with_what_is_finished_kept(serve, infer, judge, cli, fault, cause):
    save(DATA, map(record, range(50)))
    result = infer(serve(in_turn("ok", fault)), "--concurrency", 1)
    assert result.code == 1 and cause in result.err and load(PREDICTIONS)[0]["gen"] == "ok"
    assert " of 50 records; repeat the command" in judge(serve(verdict(3))).err
    assert " of 50 records" in cli("bench", "score", "--predictions", JUDGED).err


def test_a_run_of_records_too_long_for_the_model_stops_nothing(serve, infer):
    save(DATA, map(record, range(30)))
    result = infer(serve(lambda request: OVERFLOW if asked_about(request) < 29 else "ok"), "--concurrency", 1)
    assert result.code == 0 and "29 failed" in result.out


def test_a_first_try_that_finished_nothing_binds_nothing(serve, infer):
    save(DATA, [record(0)])
    assert infer(serve(error(500)), "--model-name", "misspelt").code == 1
    assert infer(serve(echo)).code == 0


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("é", "\\u00e9"),
    ],
)
def test_files_as_people_save_them_give_the_same_results(serve, infer, resave):
    records = [record(number, system_str="é\u2028العربية") for number in range(2)]
    DATA.write_bytes(resave(save(DATA, records).read_text(encoding="utf-8")).encode())
    infer(server := serve("ok"))
    assert load(PREDICTIONS) == [each | {"gen": "ok"} for each in records]
    PREDICTIONS.write_bytes(resave(PREDICTIONS.read_text(encoding="utf-8")).encode())
    assert (infer(server).code, len(server.requests)) == (0, 2)
    assert load(PREDICTIONS) == [each | {"gen": "ok"} for each in records]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(record(1))[:-9], "expected one JSON value a line"),
        (json.dumps([record(1)]), "expected one record a line"),
        (json.dumps(record(1, turn_idx=0)), "turn_idx: should be greater than 0"),
        (json.dumps(record(1, turn_idx=4)), "turn_idx is 4, counted from 1, but prompt has 3"),
        (json.dumps(record(1, task="termnal")), "task: unknown value 'termnal'; did you mean 'terminal'?"),
        (json.dumps({"task": "mcp", "turn_idx": 1, "prompt": ["a"]}), "the key 'response' is missing"),
    ],
)
def test_a_bad_record_is_named_before_anything_is_asked(serve, infer, line, cause):
    DATA.write_text(save(DATA, [record(0)]).read_text() + f"\n{line}\n")
    result = infer(server := serve(echo))
    assert (result.code, server.requests) == (2, []) and result.err.startswith(f"{DATA}:3: {cause}")


def test_a_folder_with_no_records_is_refused(serve, infer):
    assert "data:1: this is not a folder" in infer(server := serve(echo)).err
    save(Path("data/mcp.jsonl"), [record(0)])
    assert "no file named DOMAIN_test.jsonl" in infer(server).err
    save(DATA, [])
    assert "the file holds no records" in infer(server).err


def test_judge_adds_five_scores_and_their_mean_and_shows_the_score(serve, judge):
    gen = "I am perfect.</think>Praise me. <predicted_observation>\n**Environment Observation:**\nguess\n"
    save(PREDICTIONS, [written := record(7, task="lwm/web", gen=f"{gen}</predicted_observation>")])
    result = judge(server := serve(verdict(5, 2, 4, 4, 3)))
    scores = dict(zip(DIMENSIONS, (5, 2, 4, 4, 3), strict=True)) | {"total_score": 3.6, "failed": 0.0}
    assert load(JUDGED)[0].items() >= (written | scores | {"extracted_output": "guess"}).items()
    assert "\nOverall: 65.00\n" in result.out and "do not compare with published ones" in result.err
    seen = server.requests[0].last
    assert all(text in seen for text in ("call 7.1", "truth 7.1", "call 7.2", "guess", "truth 7.2"))
    assert not any(text in seen for text in ("I am perfect", "Praise me", "7.3"))


@pytest.mark.parametrize(
    ("gen", "judged"),
    [("<think>and on", "(the simulator wrote no observation)"), ("<predicted_observation>[1, 2", "[1, 2")],
)
def test_a_prediction_that_breaks_off_is_judged_and_not_left_out(serve, judge, gen, judged):
    save(PREDICTIONS, [record(0, gen=gen)])
    judge(serve(verdict(1)))
    assert (load(JUDGED)[0]["extracted_output"], load(JUDGED)[0]["failed"]) == (judged, 0)


def test_records_with_no_prediction_or_no_verdict_fail_and_only_they_are_judged_again(serve, judge):
    save(PREDICTIONS, [record(0, gen="a"), record(1, gen="b"), record(2, gen="", error_message="down")])
    server = serve(lambda request: "Fine." if asked_about(request) else verdict(5))
    result = judge(server, "--max-retries", 2)
    assert [line["failed"] for line in load(JUDGED)] == [0, 1, 1] and len(server.requests) == 3
    assert "Records: 3, valid: 1, failed: 2" in result.out and "Overall: 100.00" in result.out
    save(PREDICTIONS, [record(0, gen="a"), record(1, gen="b"), record(2, gen="c")])
    result = judge(again := serve(verdict(2)))
    assert sorted(map(asked_about, again.requests)) == [1, 2] and "Overall: 50.00" in result.out


def test_verdicts_under_other_prompts_or_on_other_predictions_are_not_mixed(serve, judge, write):
    save(PREDICTIONS, [record(0, gen="a")])
    write("prompts/mcp/judge_system_prompt.txt", "Theirs.")
    result = judge(server := serve(verdict(3)), "--judge-prompts", "prompts")
    assert server.requests[0].messages[0]["content"] == "Theirs." and "published" not in result.err
    assert "mcp_prompt was" in judge(server).err
    save(PREDICTIONS, [record(0, gen="b")])
    assert "the input has changed" in judge(server, "--judge-prompts", "prompts").err


def test_each_step_says_which_file_it_needs(serve, judge, cli):
    save(PREDICTIONS, [record(0)])
    assert "predictions.jsonl:1: the key 'gen' is missing" in judge(serve(echo)).err
    assert "score reads the judged.jsonl" in cli("bench", "score", "--predictions", PREDICTIONS).err


def test_score_gives_json_alone_and_no_score_where_all_failed(cli):
    scored = dict.fromkeys((*DIMENSIONS, "total_score"), 4) | {"failed": 0.0}
    save(JUDGED, [record(0, **scored), record(1, task="os", failed=1.0)])
    summary = cli("bench", "score", "--predictions", JUDGED, "--json").json
    assert (summary["overall"]["mean"], summary["failed"], summary["domains"]["os"]["total_score"]) == (75, 1, None)
    save(JUDGED, [record(1, failed=1.0, total_score=0)])
    result = cli("bench", "score", "--predictions", JUDGED)
    assert result.code == 1 and "failed: 1" in result.out and "Overall" not in result.out


@pytest.mark.slow
def test_a_real_model_predicts(smollm, cli):
    save(DATA, [record(0, turn=1), record(0, turn=2)])
    model = ["--model-base-url", smollm.urls[0], "--model-name", smollm.name]
    result = cli("bench", "infer", "--data-dir", "data", *model, "--max-tokens", 8, "--temperature", 0)
    assert "0 failed" in result.out and [bool(line["gen"].strip()) for line in load(PREDICTIONS)] == [True, True]
