import pytest

from simrl import InputError
from simrl.core.files import locked, read_json_lines, read_text, stream_json_lines, written_whole


def test_another_encoding_is_refused_at_its_line(tmp_path):
    (path := tmp_path / "a").write_bytes("a\ncafé".encode("latin-1"))
    with pytest.raises(InputError, match=":2: this is not UTF-8"):
        read_text(path)


def test_a_missing_file_a_folder_and_a_file_past_the_limit_are_refused(tmp_path, write):
    for path in (tmp_path / "none", tmp_path):
        with pytest.raises(InputError, match="cannot read the file"):
            read_text(path)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(write("big", "x" * (2**20 + 1)), max_bytes=2**20)


def test_json_lines_skip_blank_lines_and_break_only_at_newlines(write):
    records = read_json_lines(write("a.jsonl", '"a\u2028b"\n\n2\n'))
    assert [(place.line, value) for place, value in records] == [(1, "a\u2028b"), (3, 2)]


@pytest.mark.parametrize("read", [read_json_lines, stream_json_lines])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_json_lines_read_the_same_from_any_system_and_from_files_joined_together(tmp_path, read, ending):
    (path := tmp_path / "a").write_bytes(ending.join(['\ufeff"é\u2028"', "", "\ufeff2"]).encode())
    assert [(place.line, value) for place, value in read(path)] == [(1, "é\u2028"), (3, 2)]


def test_a_stream_gives_its_records_up_to_the_first_mistake(tmp_path):
    (path := tmp_path / "a").write_bytes('1\n"é"'.encode("latin-1"))
    records = stream_json_lines(path)
    assert next(records)[1] == 1
    with pytest.raises(InputError, match=":2: this is not UTF-8"):
        next(records)


@pytest.mark.parametrize("read", [read_json_lines, stream_json_lines])
@pytest.mark.parametrize(
    "text", ['[\n {"a": 1}\n]', '[{"a": 1},\n {"a": 2}]', '[ {\n "a": 1\n} ]', '{"a": 1,\n"b": 2}']
)
def test_json_laid_out_over_lines_is_named_as_such(write, read, text):
    with pytest.raises(InputError, match=r":1: this is one JSON value over many lines[^\n]*$"):
        list(read(write("a", text)))


@pytest.mark.parametrize("read", [read_json_lines, stream_json_lines])
def test_a_lone_bad_record_keeps_its_own_cause(write, read):
    with pytest.raises(InputError, match="the key 'a' is repeated"):
        list(read(write("a", '{"a": 1, "a": 2}\n')))


def test_a_folder_is_locked_for_the_length_of_the_block(tmp_path):
    for _ in range(2):
        with locked(tmp_path / "a"), pytest.raises(InputError, match="another command"), locked(tmp_path / "a"):
            pass


def test_each_bad_json_line_is_reported(write):
    with pytest.raises(InputError) as caught:
        read_json_lines(write("a.jsonl", "{\n1\nNaN"))
    assert [problem.place.line for problem in caught.value.problems] == [1, 3]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(write, tmp_path):
    path = write("a", "old")
    with pytest.raises(KeyboardInterrupt), written_whole(path) as scratch:
        scratch.write_text("new")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n {"a": 1},\n {"a": 2}\n]', "put each record on a line of its own"),
        ('{"a": 1, "a": 2}', "the key 'a' is repeated"),
        ('{"a": 1},', "remove the comma after the last item"),
        ('{"a": 1e999}', "1e999 is not a number"),
        ("[" * 66 + "]" * 66, "more than 64 levels"),
        ("[" * 5000 + "]" * 5000, "more than 64 levels"),
    ],
    ids=["array", "repeated", "comma", "infinite", "deep", "deeper"],
)
def test_json_lines_that_would_be_misread_get_one_message(write, text, cause):
    with pytest.raises(InputError, match=f":1: .*{cause}") as caught:
        read_json_lines(write("a.jsonl", text))
    assert len(caught.value.problems) == 1
