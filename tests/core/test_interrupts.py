import signal

import pytest

from simrl import State
from simrl.core.console import exit_on_error
from simrl.core.sql_functions import SeededFunctions
from simrl.core.state import SqlError

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000) SELECT sum(i) FROM n"


@pytest.mark.parametrize(
    ("owner", "callback", "sql"),
    [
        (State, "_authorize", "SELECT path FROM simrl_files"),
        (State, "_tick", COUNTING),
        (SeededFunctions, "_random", "SELECT random()"),
        (SeededFunctions, "_date_function", "SELECT date()"),
    ],
)
def test_a_ctrl_c_inside_a_callback_of_sqlite_is_no_error_of_the_sql(monkeypatch, capsys, owner, callback, sql):
    def interrupted(*_):
        signal.default_int_handler(signal.SIGINT, None)

    interrupted.__module__ = owner.__module__
    monkeypatch.setattr(owner, callback, interrupted)
    with pytest.raises(SystemExit) as ended, exit_on_error(), State() as state:
        state.query(sql)
    assert (ended.value.code, capsys.readouterr().err) == (130, "")


def test_a_callback_that_fails_by_itself_is_still_an_error_of_the_sql_and_prints_nothing(capsys):
    with exit_on_error(), State() as state:
        for sql in ("SELECT randomblob(1 << 40)", "SELECT date(CAST(x'ff' AS TEXT))"):
            with pytest.raises(SqlError):
                state.query(sql)
    assert capsys.readouterr().err == ""
