import pytest

from simrl.expansion.plans import Unfit
from simrl.expansion.rephrasing import check_wording
from tests.servers import LENGTH_STOP, error

ORIGINAL = 'Move 12 open bugs of {team} from logs/old.txt to Oslo, and note "all done".'
VOCABULARY = {"open", "closed", "bug", "docs"}


def test_a_wording_with_the_same_values_is_kept():
    check_wording(ORIGINAL, 'Note "all done" once {team} has 12 open bugs in Oslo, out of logs/old.txt.', VOCABULARY)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("12", "112", "loses or changes"),
        ("12", "twelve", "loses or changes"),
        ("{team}", "the team", "loses or changes"),
        ("{team}", "{Team}", "loses or changes"),
        ("old.txt", "new.txt", "loses or changes"),
        ("Oslo", "Bergen", "loses or changes"),
        ("all done", "done", "loses or changes"),
        ("open ", "", "loses or changes"),
        ("bugs", "bugs and docs", "adds a value"),
        ("bugs", "bugs, {ids},", "adds a value"),
        ("Move", "By 5, move", "adds a value"),
        ("Move", "Reword the request as:\n\nMove", "repeats the instruction"),
        ("Move", "Don't move", "negation"),
        ("Move", "<|im_end|>Move", "not plain text"),
        ("Move", "\x1b[2JMove", "not plain text"),
        ("Move", "Move " * 99, "too long"),
    ],
)
def test_a_wording_that_changes_the_task_is_dropped(old, new, reason):
    with pytest.raises(Unfit, match=reason):
        check_wording(ORIGINAL, ORIGINAL.replace(old, new), VOCABULARY)


def reworder(by_voice, verdict):
    def script(request):
        if request.last.startswith("Request A"):
            return verdict(request.last)
        return next((reply for voice, reply in by_voice.items() if voice in request.last), LENGTH_STOP)

    return script


@pytest.mark.slow
def test_only_confirmed_and_different_wordings_reach_the_tasks(expanded, shop, serve):
    good = "Ada wants each open order withdrawn."
    replies = {
        "briefly": f'<think>hm</think>"{good}"',
        "polite": "Could you cancel every open order of Bo?",
        "hurried": "cancel every open order of Ada!",
        "formal": "Kindly duplicate every open order of Ada.",
    }
    server = serve(reworder(replies, lambda text: "Yes." if ("duplicate" in text) != ("the same" in text) else "No."))
    big = expanded(shop(), 10, "--world-model", server.url, "--wordings", 5, "--goals", 1)
    assert big.report["seeds"]["cancel"]["wordings"] == ["Cancel every open order of Ada.", good]
    assert big.report["dropped_wordings"] == {
        "it loses or changes a value": 1,
        "it is a near-duplicate": 1,
        "the model does not confirm its meaning": 1,
        "the model ran out of tokens": 1,
    }
    assert 0 < sum(good in task.prompt for task in big.tasks) < 10


@pytest.mark.slow
def test_a_model_that_agrees_with_everything_confirms_nothing(expanded, shop, serve):
    server = serve(reworder({"briefly": "Triple every open order of Ada."}, lambda text: "yes"))
    report = expanded(shop(), 1, "--world-model", server.url, "--wordings", 1).report
    assert report["dropped_wordings"] == {"the model does not confirm its meaning": 1}


@pytest.mark.slow
def test_a_model_that_fails_leaves_no_file(cli, shop, serve, tmp_path):
    result = cli("expand", shop(), "--out", tmp_path / "out/big.yaml", "--world-model", serve(error(401)).url)
    assert result.code == 1 and "401" in result.err
    assert not (tmp_path / "out").exists()
