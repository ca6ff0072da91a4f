"""Stories to fill: ART's JSON Lines, ROCStories and Story Cloze CSV, or any of those with `left` and `right`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from inweave.errors import InweaveError, ItemError
from inweave.formats.table import find_header, read_table
from inweave.formats.text import name_of, read_text

_ENDS = [("left", "right"), ("obs1", "obs2"), ("sentence1", "sentence5"), ("inputsentence1", "answerrightending")]
_EXPECTED = "left and right, obs1 and obs2, or the columns of ROCStories or Story Cloze"


Exemplar = tuple[str, str, str]  # left, middle and right


class Story(NamedTuple):
    left: str
    right: str
    references: list[str]
    line: int


def read_exemplars(path: Path) -> list[Exemplar]:
    """Each story with its first reference."""
    stories = read_stories(path)
    for story in stories:
        if not (story.references and all(text.strip() for text in (*story[:2], story.references[0]))):
            raise InweaveError(
                f"{name_of(path)}, line {story.line}: an example needs a left, a middle and a right text"
            )
    return [(story.left, story.references[0], story.right) for story in stories]


def read_stories(path: Path, text: str | None = None) -> list[Story]:
    """`text` is the file's, if it has been read already."""
    name, text = name_of(path), read_text(path) if text is None else text
    if not text.strip():
        raise InweaveError(f"{name}: no stories found")
    if text.lstrip()[0] in "{[" or path.suffix.lower() in (".jsonl", ".json"):
        records = [
            (n, _object(line, f"{name}, line {n}")) for n, line in enumerate(text.split("\n"), 1) if line.strip()
        ]
    else:
        records = _table(text, name)
    if not records:
        raise InweaveError(f"{name}: no stories found")
    return [_story(record, line, f"{name}, line {line}") for line, record in records]


def _object(line: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InweaveError(f"{where}: expected one JSON object a line ({getattr(error, 'msg', error)})") from None
    if not isinstance(record, dict):
        raise InweaveError(f"{where}: expected one JSON object a line")
    return {key.strip().lower(): value for key, value in record.items()}


def _table(text: str, name: str) -> list[tuple[int, dict[str, Any]]]:
    rows = read_table(text, name)
    header = find_header(rows, lambda cells: cells if any(set(ends) <= set(cells) for ends in _ENDS) else None)
    if header is None:
        raise InweaveError(f"{name}, line {rows[0].line if rows else 1}: no header with {_EXPECTED}")
    index, keys = header
    records = []
    for line, cells in rows[index + 1 :]:
        if any(cells[len(keys) :]):
            raise InweaveError(f"{name}, line {line}: more cells than the header; quote text that has the separator")
        if cells != rows[index].cells:
            records.append((line, dict(zip(keys, [*cells, *[""] * len(keys)], strict=False))))
    return records


def _story(record: dict[str, Any], line: int, where: str) -> Story:
    ends = next((ends for ends in _ENDS if set(ends) <= record.keys()), None)
    if ends is None:
        raise InweaveError(f"{where}: expected {_EXPECTED}")
    left, right = ends
    references = record.get("references") or [record.get(f"hyp{record.get('label')}") or record.get("middle")]
    if left.endswith("sentence1"):
        references = [" ".join(str(record.get(f"{left[:-1]}{n}", "")) for n in (2, 3, 4))]
    if right == "answerrightending":
        right = f"randomfifthsentencequiz{record[right]}"
    for key in (left, right):
        if not isinstance(record.get(key), str):
            raise InweaveError(f"{where}: {key} is not text")
    references = references if isinstance(references, list) else [references]
    return Story(record[left], record[right], [text for text in references if isinstance(text, str)], line)


def grouped(rows: Sequence[Story]) -> tuple[list[Story], list[int]]:
    """One story for each distinct pair of ends, with the references of all its rows; and its last row."""
    references: dict[tuple[str, str], list[str]] = {}
    last = {}
    for index, row in enumerate(rows):
        own = [text for text in map(one_line, row.references) if text]
        if not own:
            raise ItemError(index, "the story has no reference")
        references.setdefault(row[:2], []).extend(own)
        last[row[:2]] = index
    return [Story(*ends, references[ends], rows[i].line) for ends, i in last.items()], list(last.values())


def one_line(text: str) -> str:
    return " ".join(text.split())
