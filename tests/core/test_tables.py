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
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert read_csv(path) == ROWS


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
        ('a,b\n1,"never closed\n2,3', ":2: not valid CSV"),
        ("", ":1: the file is empty"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(write, text, expected):
    with pytest.raises(InputError, match=expected):
        read_csv(write("a.csv", text))
