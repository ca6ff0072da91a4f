"""Output and progress that the commands share."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from inweave.errors import InweaveError, ItemError
from inweave.files import atomic_write
from inweave.formats.text import name_of

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that text stays one line of text on a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def json_line(record: dict[str, Any]) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(record, ensure_ascii=False))


def show(line: str) -> None:
    """Write one line of results, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write(f"{printable(line)}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def status(message: str) -> None:
    """A line on a terminal that the next output overwrites."""
    if sys.stderr.isatty():
        print(f"{message}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def naming_lines(input: Path | None, lines: Sequence[int]) -> Iterator[None]:
    """Report a fault in one of the inputs by its file and line."""
    try:
        yield
    except ItemError as error:
        raise InweaveError(_where(input, lines[error.index]) + error.cause) from None


def profiling(trace: str | None) -> AbstractContextManager[None]:
    if trace is None:
        return nullcontext()
    from inweave.kernels.stages import profiled

    return profiled(trace)


def _where(input: Path | None, line: int) -> str:
    return "" if input is None else f"{name_of(input)}, line {line}: "


def write_results(
    records: Iterable[dict[str, Any]], lines: Sequence[int], input: Path | None, output: Path | None, json: bool
) -> None:
    """One line a record, to standard output or atomically to `output`. Without JSON, flags go to standard error."""
    if input is not None and output is not None and output.is_file() and input.is_file() and output.samefile(input):
        raise InweaveError(f"{output} is the input: choose another output file")
    shown = records if output is None and sys.stdout.isatty() else progress(records, len(lines), "Writing")
    with nullcontext(sys.stdout.buffer) if output is None else atomic_write(output) as file:
        for record, line in zip(shown, lines, strict=True):
            file.write(f"{json_line(record) if json else printable(record['text'])}\n".encode())
            if output is None:
                file.flush()
            if record["flags"] and not json:
                say(f"{_where(input, line)}flagged: {', '.join(record['flags'])}")


def progress(items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Show a progress bar on standard error, if it is a terminal."""
    if total < 2 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import Progress

    def tracked() -> Iterator[T]:
        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        with bar:
            yield from bar.track(items, total, description=label)

    return tracked()
