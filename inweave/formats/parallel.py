"""Sentence pairs from tables, line-aligned files, TMX, XLIFF and gettext catalogs."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from inweave.errors import InweaveError
from inweave.formats import languages
from inweave.formats.document import Document, check_pair, open_document
from inweave.formats.languages import Stated
from inweave.formats.table import HEADER_SEARCH, Row, find_header, read_table
from inweave.formats.text import check_plain, name_of, read_lines, read_text

Pair = tuple[str, str]
Opener = Callable[[Path], Document | None]

MAX_CHARACTERS = 100_000
DEFAULT_LANGUAGES = "en", "de"
_FORMATS = "TMX, XLIFF, PO, MO, TSV, CSV or line-aligned files"


def read_pairs(paths: Sequence[Path], src: str, tgt: str, opener: Opener = open_document) -> list[Pair]:
    return [(source, target) for _, (source, target) in read_units(paths, src, tgt, opener)]


def read_with_languages(
    paths: Sequence[Path], src: str | None, tgt: str | None, default: Pair = DEFAULT_LANGUAGES
) -> tuple[list[Pair], str, str]:
    """The pairs in the `languages_of` the files, and those languages."""
    opener = functools.lru_cache(1)(open_document)  # the first file usually settles them, and is parsed once
    src, tgt = languages_of(paths, src, tgt, default, opener)
    return read_pairs(paths, src, tgt, opener), src, tgt


def languages_of(
    paths: Sequence[Path], src: str | None, tgt: str | None, default: Pair = DEFAULT_LANGUAGES,
    opener: Opener = open_document,
) -> Pair:  # fmt: skip
    """The languages given, or else those that the files state, or else the default's."""
    for path in paths:
        if src and tgt:
            break
        own = _stated(path, paths, opener)
        known = [code for code in own.others if not tgt or languages.closeness(tgt, code) < 2]
        usual = [code for code in known if languages.closeness(default[0], code)]
        src = src or own.src or next(iter(usual or (known if len(own.others) > 1 else ())), None)
        others = [code for code in own.others if not src or code != src]
        others = [code for code in others if not src or not languages.closeness(src, code)] or others
        if not tgt and len({languages.primary(code) for code in others}) > 1:
            raise InweaveError(
                f"{name_of(path)} has {', '.join(sorted(others))}: choose the target language with --tgt"
            )
        tgt = tgt or (others[0] if len(others) == 1 else languages.primary(others[0]) if others else None)
    return languages.check_code(src or default[0]), languages.check_code(tgt or default[1])


def _stated(path: Path, paths: Sequence[Path], opener: Opener) -> Stated:
    suffix = path.suffix.lower()
    if suffix == ".tmx":
        from inweave.formats import tmx

        return tmx.stated(path)
    if (document := opener(path)) is not None:
        return document.stated
    twins = [other.suffix[1:].lower() for other in paths if other.with_suffix("") == path.with_suffix("")]
    if all(map(languages.is_code, twins)):
        return Stated(None, tuple(dict.fromkeys(twins)) if len(twins) > 1 else ())
    if not path.is_file():  # a pipe can be read only once
        return Stated()
    check_plain(path, _FORMATS)
    rows = read_table(read_text(path)[: 1 << 14].rpartition("\n")[0], name_of(path), strict=False)
    for index, row in enumerate(rows[:HEADER_SEARCH]):
        headings = [cell.lower() for cell in row.cells if 1 < len(cell) < 12 and cell.lower() != "id"]
        codes = dict.fromkeys(filter(None, map(languages.heading_code, headings if len(headings) > 1 else ())))
        if len(codes) > 1 and not _is_data(rows, index):
            return Stated(None, tuple(codes))
        if sum(map(bool, row.cells)) > 1:
            break
    return Stated()


def read_test_set(path: Path, src: str, tgt: str) -> tuple[list[int], list[Pair]]:
    """The lines and pairs of a file in which every source has a reference."""
    units = read_units([path], src, tgt)
    if not units:
        raise InweaveError(f"{name_of(path)}: no sentence pairs found")
    for line, cells in units:
        if not all(cells):
            raise InweaveError(f"{name_of(path)}, line {line}: the source or its reference is empty")
    return [line for line, _ in units], [(source, target) for _, (source, target) in units]


def read_units(paths: Sequence[Path], src: str, tgt: str, opener: Opener = open_document) -> list[Row]:
    """Every source and target of the files, in order; one with an empty side is kept, for the caller to count.

    A file whose suffix is one of the two languages is read line by line beside its twin with the
    other suffix. A file of no known format is a table.
    """
    found: list[Row] = []
    aligned: set[Path] = set()
    for path in paths:
        suffixes = [f".{code.lower()}" for code in (src, tgt)]
        if not all(path.with_suffix(suffix).exists() for suffix in suffixes if path.name):
            suffixes = [f".{languages.primary(code)}" for code in (src, tgt)]
        if path.suffix.lower() == ".tmx":
            from inweave.formats import tmx

            units = tmx.read(path, src, tgt)
        elif (document := opener(path)) is not None:
            check_pair(path, document.stated, src, tgt)
            units = document.pairs(src, tgt)
        elif path.suffix.lower() not in suffixes:
            check_plain(path, _FORMATS)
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
