"""Sentence pairs from tables and from line-aligned files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from inweave.errors import InweaveError
from inweave.formats import languages
from inweave.formats.table import Row, find_header, read_table
from inweave.formats.text import check_plain, name_of, read_lines, read_text

Pair = tuple[str, str]

MAX_CHARACTERS = 100_000


def read_pairs(paths: Sequence[Path], src: str, tgt: str) -> list[Pair]:
    return [(source, target) for _, (source, target) in read_units(paths, src, tgt)]


def read_test_set(path: Path, src: str, tgt: str) -> tuple[list[int], list[Pair]]:
    """The lines and pairs of a file in which every source has a reference."""
    units = read_units([path], src, tgt)
    if not units:
        raise InweaveError(f"{name_of(path)}: no sentence pairs found")
    for line, cells in units:
        if not all(cells):
            raise InweaveError(f"{name_of(path)}, line {line}: the source or its reference is empty")
    return [line for line, _ in units], [(source, target) for _, (source, target) in units]


def read_units(paths: Sequence[Path], src: str, tgt: str) -> list[Row]:
    """Every source and target of the files, in order; one with an empty side is kept, for the caller to count.

    A file whose suffix is one of the two languages is read line by line beside its twin with the
    other suffix. Any other file is a table.
    """
    found: list[Row] = []
    suffixes = [f".{code.lower()}" for code in (src, tgt)]
    aligned: set[Path] = set()
    for path in paths:
        check_plain(path, "TSV, CSV or line-aligned files")
        if path.suffix.lower() not in suffixes:
            units = _from_table(path, src.lower(), tgt.lower())
        elif path.with_suffix("") not in aligned:
            aligned.add(path.with_suffix(""))
            given = {other.suffix.lower(): other for other in paths if other.with_suffix("") == path.with_suffix("")}
            units = _from_lines(*(given.get(suffix, path.with_suffix(suffix)) for suffix in suffixes))
        else:
            continue
        for unit in units:
            if max(map(len, unit.cells)) > MAX_CHARACTERS:
                raise InweaveError(f"{name_of(path)}, line {unit.line}: longer than {MAX_CHARACTERS:,} characters")
            found.append(unit)
    return found


def _from_lines(source: Path, target: Path) -> Iterator[Row]:
    sides = [[line.strip() for line in read_lines(path)] for path in (source, target)]
    if len(sides[0]) != len(sides[1]):
        for lines in sides:
            while lines and not lines[-1]:
                lines.pop()
    if len(sides[0]) != len(sides[1]):
        raise InweaveError(f"{source} has {len(sides[0])} lines but {target} has {len(sides[1])}")
    return (Row(line, list(pair)) for line, pair in enumerate(zip(*sides, strict=True), 1) if any(pair))


def _from_table(path: Path, src: str, tgt: str) -> Iterator[Row]:
    name = name_of(path)
    rows = read_table(read_text(path), name)

    def recognize(cells: list[str]) -> list[int] | None:
        if src in cells and tgt in cells and src != tgt:
            return [cells.index(src), cells.index(tgt)]
        headings = [
            [{src}, languages.names(src), {"source", "src"}],
            [{tgt}, languages.names(tgt), {"target", "tgt", "translation"}],
        ]
        # "de-DE", "German (Germany)" and "target_text" are known by their first word.
        words = [{cell, re.sub(r"[-_]\w{2,4}$|\s*\(.*\)$|[ _](text|sentence|segment)$", "", cell)} for cell in cells]
        columns = [next((i for known in side for i, word in enumerate(words) if word & known), -1) for side in headings]
        return columns if -1 not in columns and columns[0] != columns[1] else None

    header = find_header(rows, recognize)
    if header is not None and not _is_data(rows, header[0]):
        columns, width = header[1], len(rows[header[0]].cells)
        rows = [row for row in rows[header[0] + 1 :] if row.cells != rows[header[0]].cells]
        widths = range(1, width + 1)
    else:
        first = [cell.lower() for cell in rows[0].cells if cell] if rows else []
        if len(set(first)) > 1 and all(map(languages.is_code, first)):
            raise InweaveError(f"{name}, line {rows[0].line}: the columns are {', '.join(first)}, not {src} and {tgt}")
        used = sorted({i for row in rows for i, cell in enumerate(row.cells) if cell})
        columns = used if len(used) == 2 else [0, 1]
        width = columns[1] + 1
        widths = range(width, width + 1)
    for line, cells in rows:
        count = len(cells) if any(cells[width:]) else min(len(cells), width)
        if count not in widths:
            raise InweaveError(
                f"{name}, line {line}: {count} column{'s' * (count > 1)} where {width} are expected; "
                f"separate source and target by one tab, or head the columns {src} and {tgt}"
            )
        yield Row(line, [cells[i] if i < len(cells) else "" for i in columns])


def _is_data(rows: list[Row], index: int) -> bool:
    """A pair such as "Source", "Target" below several other pairs is not a header."""
    return sum(sum(map(bool, row.cells)) >= len(rows[index].cells) for row in rows[:index]) > 0 and all(
        sum(map(bool, row.cells)) > 1 for row in rows[:index]
    )
