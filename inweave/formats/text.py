"""Text files and standard input."""

import json
import re
import sys
from pathlib import Path

from inweave.errors import InweaveError

MAX_BYTES = 2 << 30
_BINARY = {".xlsx", ".xls", ".ods", ".docx", ".odt", ".pdf", ".zip", ".gz", ".sdltm"}
_STRUCTURED = {".tmx", ".mo", ".json", ".jsonl", ".xml", ".tbx", ".ts", *_BINARY}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that text stays one line of text."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def json_line(record: dict[str, object]) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(record, ensure_ascii=False))


def check_plain(path: Path, instead: str) -> None:
    """Refuse a format whose markup would be taken for text."""
    if path.suffix.lower() in _STRUCTURED:
        raise InweaveError(f"{path}: {path.suffix} files are not read here; give {instead}")


def read_bytes(path: Path) -> bytes:
    """A file, or standard input for `-`."""
    if str(path) != "-" and path.stat().st_size > MAX_BYTES:
        raise InweaveError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 30} GiB")
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def decoded(data: bytes, name: str) -> tuple[str, str]:
    """Unicode text with its byte order mark and line ends as they are, and the encoding that gives the bytes back."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data[0] == 0xFF else "-be"
    try:
        text = data.decode(encoding)
        if "\0" in text:
            raise UnicodeDecodeError(encoding, data, data.index(0), len(data), "null byte")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InweaveError(f"{name}, line {line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    return text, encoding


def plain_text(text: str) -> str:
    """With no byte order mark, and every line ending as a line feed."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return plain_text(decoded(read_bytes(path), name_of(path))[0])


def read_lines(path: Path) -> list[str]:
    text = read_text(path)
    return text.removesuffix("\n").split("\n") if text else []
