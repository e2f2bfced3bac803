import pytest

from simrl import InputError
from simrl.core.tables import read_csv

ROWS = [
    {"id": 1, "zip": "01234", "price": 1.5, "note": "a, b"},
    {"id": 2, "zip": "99999", "price": 2, "note": None},
]


@pytest.mark.parametrize(
    "text",
    [
        'id,zip,price,note\n1,01234,1.50,"a, b"\n2,99999,2,\n',
        "\ufeffid;zip;price;note\r\n1;01234;1.50;a, b\r\n2;99999;2;\r\n;;;\r\n",
        "sep=;\r\nid;zip;price;note\r\n1;01234;1.50;a, b\r\n2;99999;2;\r\n",
        "id\tzip\tprice\tnote\n1\t01234\t1.50\ta, b\n2\t99999\t2\t",
        '\nid, zip , price, note,\n1, 01234, 1.50, "a, b",\n\n2, 99999, 2, ,\n',
        'Prices\nid,zip,price,note\n1,01234,1.50,"a, b"\n2,99999,2,\n',
        'Prices, March,,\n,,,\nid,zip,price,note\n1,01234,1.50,"a, b"\n2,99999,2,\n',
        '# Exported today\n# By Ada\nid,zip,price,note\n1.0,01234,1.50,"a, b"\n2.0,99999,2,\n',
        "Preise, März\nid;zip;price;note\n1;01234;1,50;a, b\n2;99999;2;\n",
        'id,zip,price,note\r\r\n1,01234,1.50,"a, b"\r\r\n2,99999,2,\r\r\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert repr(read_csv(path)) == repr(ROWS)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("a;b\n1.200,5;4.500\n-2,25;12", [[1200.5, 4500], [-2.25, 12]]),
        ("a\tb\n1\xa0200,5\t1.5\n0,250\t2.25", [[1200.5, 1.5], [0.25, 2.25]]),
        ("a;b\n1,200;4.500", [["1,200", 4.5]]),
        ("a;b\n1,2,3;01,5", [["1,2,3", "01,5"]]),
    ],
)
def test_a_decimal_comma_is_read_only_where_the_file_shows_that_it_is_one(write, text, cells):
    assert [list(row.values()) for row in read_csv(write("a.csv", text))] == cells


def test_a_semicolon_in_a_cell_of_the_only_column_is_no_delimiter(write):
    assert read_csv(write("a.csv", "note\na; b\nc")) == [{"note": "a; b"}, {"note": "c"}]


@pytest.mark.parametrize("cell", ["null", "NA", "true", "+47", "1,5", "2026-01-05", "12345678901234567890123"])
def test_a_cell_that_is_not_plainly_a_number_keeps_its_column_text(write, cell):
    assert read_csv(write("a.csv", f'a\n"{cell}"\n2')) == [{"a": cell}, {"a": "2"}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"x\ny",2\n1,2,3', ":4: 3 cells, but the header on line 1 has 2"),
        ("a,b\n1", ":2: 1 cells"),
        ("a,A\n1,2", ":1: two columns are named 'a'"),
        ("Report,,\na,b,c", ":1: column 2 has no name"),
        ("People\nname;city\nAda;Oslo", ":1: this line has one cell and line 2 has 2; if this line is a title"),
        ("name\nSmith, Ann\nDoe, Jo", ":1: .*if there is one column, put quotes"),
        (",name,city\n\na,Ada,Oslo\n\nb,Bo,Cork", ":1: column 1 has no name"),
        (",name\n0,Ada\n1,Bo", ":1: column 1 has no name"),
        ('a,b\n1,"never closed\n2,3', ":2: not valid CSV"),
        ("", ":1: the file is empty"),
        ("id,name,weight\n,,kg\n1,bolt,5\n2,nut,0.5", ":2: this line seems to give units, such as 'kg'"),
        ("name;area\n;m2\nhall;40,5", ":2: this line seems to give units, such as 'm2'"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(write, text, expected):
    with pytest.raises(InputError, match=expected):
        read_csv(write("a.csv", text))


@pytest.mark.parametrize("text", ["a,b\n,4\nx,5", "a,b\nx,n/a\ny,5", "a,b\n,n/a\n,5\nx,6", "a,b\n,kg", "a,b\n,\nx,\n"])
def test_a_first_row_with_gaps_is_not_taken_for_units(write, text):
    assert read_csv(write("a.csv", text))


def test_a_gold_table_keeps_true_and_false_as_an_agent_would_write_them(write):
    assert read_csv(write("a.csv", "id,open\n1,TRUE\n")) == [{"id": 1, "open": "TRUE"}]
