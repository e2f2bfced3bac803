import pytest

from simrl.runs.store import RunStore
from tests.runs.synthetic import SyntheticRun


@pytest.fixture
def run(tmp_path):
    return SyntheticRun(steps=0).write(tmp_path)


def test_a_report_replaces_an_earlier_report_with_the_same_bytes(cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("report", run).out == "report.html\n"
    first = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").write_bytes(first[:1000])
    assert cli("report", run).code == 0
    assert (tmp_path / "report.html").read_bytes() == first


@pytest.mark.parametrize("name", ["mine/page.html", "mine"])
def test_a_report_replaces_nothing_else(cli, run, write, tmp_path, name):
    mine = write("mine/page.html", "<p>Mine</p>")
    result = cli("report", run, "--out", tmp_path / name)
    assert result.code == 2
    assert "this exists and is not a simrl report" in result.err
    assert mine.read_text() == "<p>Mine</p>"


def test_a_place_that_cannot_be_written_is_bad_input(cli, run, write):
    result = cli("report", run, "--out", write("file", "") / "report.html")
    assert result.code == 2
    assert "cannot write the report" in result.err


def test_runs_that_are_not_comparable_make_no_report(cli, run, tmp_path):
    result = cli("report", run, SyntheticRun("real").write(tmp_path), "--out", tmp_path / "report.html")
    assert result.code == 2
    assert "train.steps is 3 here, and 0 in" in result.err
    assert not (tmp_path / "report.html").exists()


def test_a_run_that_has_only_been_claimed_has_a_report_alone_and_a_note_beside_a_finished_one(cli, run, tmp_path):
    RunStore.create(tmp_path / "new", {"identity": RunStore(run).facts()["identity"]})
    page = tmp_path / "report.html"
    assert cli("report", tmp_path / "new", "--out", page).code == 0
    assert "new has not finished: it is at step 0" in page.read_text()
    assert cli("report", tmp_path / "new", run, "--out", page).code == 0
    assert "Not in the results, because they have not finished: new." in page.read_text()


def test_the_page_carries_its_chart_librarys_licence(cli, run, tmp_path):
    cli("report", run, "--out", tmp_path / "report.html")
    assert "Leon Sorokin\n\nPermission is hereby granted" in (tmp_path / "report.html").read_text()
