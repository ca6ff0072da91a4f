"""CSV and TSV as spreadsheets, scripts and people write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from inweave.errors import InweaveError

T = TypeVar("T")

HEADER_SEARCH = 20  # rows that may stand above a header
_SEPARATORS = "\t,;|"
_QUOTED_CELL = r'"(?:[^"]|"")*+"'
_QUOTED_TSV = re.compile(rf'(?:(?:{_QUOTED_CELL}|[^"\t\n]*+)(?:[\t\n]|\Z))*+')


class Row(NamedTuple):
    line: int
    cells: list[str]


def _quotes_are_syntax(text: str) -> bool:
    """Corpora write TSV with no quoting. Spreadsheets quote exactly the cells that need it, or all."""
    if '"' not in text or not _QUOTED_TSV.fullmatch(text):
        return False
    if not re.sub(_QUOTED_CELL, "", text).strip():
        return True
    return any(re.search(r'["\t\n,;]', cell[1:-1]) for cell in re.findall(_QUOTED_CELL, text))


def _rows(text: str, separator: str, name: str, strict: bool) -> Iterator[Row]:
    records: Iterator[tuple[int, list[str]]]
    if separator == "\t" and not _quotes_are_syntax(text):
        records = enumerate((line.split("\t") for line in text.split("\n")), 1)
    else:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
        records = ((reader.line_num, cells) for cells in reader)
    last = 0
    try:
        for end, cells in records:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(last + 1, cells)
            last = end
    except csv.Error as error:
        if strict:
            raise InweaveError(f"{name}, line {last + 1}: a quoted cell is broken ({error})") from None


def read_table(text: str, name: str, strict: bool = True) -> list[Row]:
    """The rows that hold anything, split at the separator that gives the most rows of one width."""
    if declared := re.match(r"sep=(.)\n", text):  # Excel's hint
        return list(_rows("\n" + text[declared.end() :], declared[1], name, strict))

    def agreement(separator: str) -> tuple[int, int]:
        sample = islice(_rows(text[: 1 << 18], separator, name, strict=False), 200)
        widths = Counter(len(row.cells) for row in sample)
        return max((count for width, count in widths.items() if width > 1), default=0), -widths[1]

    tabbed = name.lower().endswith(".tsv") and "\t" in text
    return list(_rows(text, "\t" if tabbed else max(_SEPARATORS, key=agreement), name, strict))


def find_header(rows: list[Row], recognize: Callable[[list[str]], T | None]) -> tuple[int, T] | None:
    """The place of the first row whose lower-cased cells `recognize` accepts, and what it made of them."""
    for index, row in enumerate(rows[:HEADER_SEARCH]):
        found = recognize([cell.lower() for cell in row.cells])
        if found is not None:
            return index, found
    return None
