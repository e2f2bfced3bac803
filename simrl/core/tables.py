"""Tables in CSV files, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from simrl.core.documents import scalar
from simrl.core.errors import InputError, Place, Problem
from simrl.core.files import read_text
from simrl.core.state import MAX_ROWS, MAX_VALUE_BYTES, Row

_OPENING_RECORDS = 50
_WITH_DECIMAL_COMMA = re.compile(r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}([.\s][0-9]{3})+)(,[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
# Excel writes them in its own language.
_BOOLEAN_WORDS = (
    (("TRUE", "True", "true"), ("FALSE", "False", "false")),
    (("WAHR",), ("FALSCH",)),
    (("VRAI",), ("FAUX",)),
    (("WAAR",), ("ONWAAR",)),
    (("VERDADERO", "VERDADEIRO", "VERO"), ("FALSO",)),
)

# The module's own limit is 128 KiB, less than a table of documents needs.
csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))


@dataclass(frozen=True)
class CsvTable:
    columns: dict[str, list[str]]
    """Each column's cells, as typed."""
    decimal_comma: bool = False

    def rows(self, as_text: Collection[str] = ()) -> list[Row]:
        """An empty cell is None, and a column is numbers or booleans only if all of it is: `007` is text."""
        cells = (
            (name not in as_text and (self._numbers(name) or _booleans(texts))) or [text or None for text in texts]
            for name, texts in self.columns.items()
        )
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*cells, strict=True)]

    def _numbers(self, name: str) -> list[Any] | None:
        texts = self.columns[name]
        if self.decimal_comma and _fits_a_decimal_comma(texts):
            texts = [re.sub(r"[.\s]", "", text).replace(",", ".") for text in texts]
        if name == "id":  # pandas may write 1.0, and only whole numbers make a key.
            texts = [text.removesuffix(".0") for text in texts]
        return [scalar(text) for text in texts] if _are_numbers(texts) else None


class _Record(NamedTuple):
    line: int
    cells: list[str]
    after_a_blank: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_csv(path: Path) -> list[Row]:
    """For a table that is compared with what an agent writes, so TRUE and FALSE stay as they are typed."""
    table = read_csv_table(path)
    return table.rows([name for name, texts in table.columns.items() if _booleans(texts)])


def read_csv_table(path: Path) -> CsvTable:
    # Excel's `sep=;` line names the delimiter, which the rows show as well.
    text, file = re.sub(r"\Asep=[,;\t]$", "", read_text(path), flags=re.MULTILINE), str(path)
    delimiter = max("\t;,", key=lambda mark: _fit(text, mark))
    records = list(islice(_records(text, delimiter, file), _OPENING_RECORDS + MAX_ROWS + 1))
    if not records:
        raise InputError.at(Place(file), "the file is empty; its first line must name the columns")
    header, *body = records[_title_rows(records[:_OPENING_RECORDS]) :]
    if len(body) > MAX_ROWS:
        raise InputError.at(Place(file, body[MAX_ROWS].line), f"over the limit of {MAX_ROWS:,} rows")
    columns = _columns(header, body, file)
    if unit := _unit(columns):
        cause = f"this line seems to give units, such as {unit!r}; delete it or, if it is a row, fill in its first cell"
        raise InputError.at(Place(file, body[0].line), cause)
    return CsvTable(columns, delimiter != "," and any(map(_shows_a_decimal_comma, columns.values())))


def is_number(text: str) -> bool:
    value = scalar(text)
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _records(text: str, delimiter: str, file: str) -> Iterator[_Record]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, after_a_blank = 1, False
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Record(line, cells, after_a_blank)
            line, after_a_blank = reader.line_num + 1, not any(cells)
    except csv.Error as error:
        raise InputError.at(Place(file, line), f"not valid CSV: {error}") from None


def _fit(text: str, delimiter: str) -> tuple[int, int, bool]:
    """How well a delimiter cuts the first records into a table. The first line alone may be a title."""
    widths: Counter[int] = Counter()
    with suppress(InputError):
        widths.update(len(record.cells) for record in islice(_records(text, delimiter, ""), _OPENING_RECORDS))
    # A mark in a cell or two of a one-column table is no delimiter.
    shared = ((count, width) for width, count in widths.items() if width > 1 and 2 * count >= widths.total())
    count, width = max(shared, default=(0, 0))
    first = next(iter(widths), 0)
    return count, width or first, delimiter == "," and not count


def _title_rows(records: list[_Record]) -> int:
    """How many records stand above the header. Where they could as well be the header themselves, none."""
    widest = max(record.filled for record in records)
    count = next(index for index, record in enumerate(records) if record.filled == widest)
    above, (header, *body) = records[:count], records[count:]
    if not above or not body or any(map(is_number, header.cells)):
        return 0
    is_set_apart = header.after_a_blank and not body[0].after_a_blank
    are_comments = all(record.cells[0].startswith("#") and record.filled == 1 for record in above)
    beneath = zip(*(record.cells for record in body), strict=False)
    names_numbers = all(record.filled == 1 for record in above) and any(any(c) and _are_numbers(c) for c in beneath)
    return count if is_set_apart or are_comments or names_numbers else 0


def _columns(header: _Record, body: list[_Record], file: str) -> dict[str, list[str]]:
    names, place = header.cells, Place(file, header.line)
    advice = "if this line is a title, delete it or put a blank line under it"
    if twice := [name for name, count in Counter(map(str.lower, names)).items() if name and count > 1]:
        raise InputError.at(place, f"two columns are named {twice[0]!r}")
    ragged = [record for record in body if any(names[len(record.cells) :]) or any(record.cells[len(names) :])]
    if ragged and len(names) == 1:
        cause = f"this line has one cell and line {ragged[0].line} has {len(ragged[0].cells)}"
        raise InputError.at(place, f"{cause}; {advice}; if there is one column, put quotes around its cells")
    if ragged:
        ending = f"cells, but the header on line {header.line} has {len(names)}"
        raise InputError(*(Problem(f"{len(cells)} {ending}", Place(file, line)) for line, cells, _ in ragged[:20]))
    columns = {}
    for index, name in enumerate(names):
        cells = [record.cells[index] if index < len(record.cells) else "" for record in body]
        if name:
            columns[name] = cells
        elif any(cells):
            raise InputError.at(place, f"column {index + 1} has no name; name it or, {advice}")
    return columns


def _unit(columns: dict[str, list[str]]) -> str | None:
    """A word at the head of a column of numbers, in a first row that alone lacks what the first column names."""
    names, *others = columns.values()
    if len(names) < 2 or names[0] or not all(names[1:]):
        return None
    heads = (head for head, *rest in others if any(rest) and (_are_numbers(rest) or _fits_a_decimal_comma(rest)))
    return next((head for head in heads if not (_are_numbers([head]) or _fits_a_decimal_comma([head]))), None)


def _booleans(texts: list[str]) -> list[bool | None] | None:
    words = set(texts) - {""}
    true = next((true for true, false in _BOOLEAN_WORDS if words and words <= {*true, *false}), None)
    return None if true is None else [text in true if text else None for text in texts]


def _are_numbers(texts: Collection[str]) -> bool:
    return all(is_number(text) for text in texts if text)


def _fits_a_decimal_comma(texts: list[str]) -> bool:
    return all(_WITH_DECIMAL_COMMA.fullmatch(text) for text in texts if text)


def _shows_a_decimal_comma(texts: list[str]) -> bool:
    return _fits_a_decimal_comma(texts) and any("," in text and not _MAY_BE_THOUSANDS.fullmatch(text) for text in texts)
