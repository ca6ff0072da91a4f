"""Text files and standard input."""

import sys
from pathlib import Path

from inweave.errors import InweaveError

MAX_BYTES = 2 << 30
_STRUCTURED = {".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".po", ".pot", ".mo", ".xlsx", ".json", ".jsonl"}


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def check_plain(path: Path, instead: str) -> None:
    """Refuse a format whose markup would be taken for text."""
    if path.suffix.lower() in _STRUCTURED:
        raise InweaveError(f"{path}: {path.suffix} files are not read; give {instead}")


def read_text(path: Path) -> str:
    """A UTF-8 file, or standard input for `-`, with every line ending as a line feed."""
    if str(path) != "-" and path.stat().st_size > MAX_BYTES:
        raise InweaveError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 30} GiB")
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeDecodeError("utf-8", data, data.index(0), len(data), "null byte")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InweaveError(f"{name_of(path)}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    text = read_text(path)
    return text.removesuffix("\n").split("\n") if text else []
