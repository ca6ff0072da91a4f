"""Output and progress that the commands share."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from inweave.errors import InweaveError, ItemError
from inweave.files import atomic_write
from inweave.formats.text import json_line, name_of, printable

T = TypeVar("T")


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


def check_distinct(output: Path | None, *inputs: Path | None) -> None:
    if output is not None and output.is_file() and any(x and x.is_file() and output.samefile(x) for x in inputs):
        raise InweaveError(f"{output} is the input: choose another output file")


def write_results(
    records: Iterable[dict[str, Any]], lines: Sequence[int], input: Path | None, output: Path | None, json: bool
) -> None:
    """One line a record, to standard output or atomically to `output`. Without JSON, flags go to standard error."""
    check_distinct(output, input)
    shown = records if output is None and sys.stdout.isatty() else progress(records, len(lines), "Writing")
    with nullcontext(sys.stdout.buffer) if output is None else atomic_write(output) as file:
        for record, line in zip(shown, lines, strict=True):
            for text in [json_line(record)] if json else _plain(record):
                file.write(f"{text}\n".encode())
            if output is None:
                file.flush()
            if record["flags"] and not json:
                say(f"{_where(input, line)}flagged: {', '.join(record['flags'])}")


def _plain(record: dict[str, Any]) -> list[str]:
    others = [f"{other['score']:.2f}\t{printable(other['text'])}" for other in record.get("candidates", ())]
    return others or [printable(record["text"])]


def write_document(
    records: Iterable[dict[str, Any]], lines: Sequence[int], input: Path | None, output: Path | None, json: bool,
    content: Callable[[list[dict[str, Any]]], bytes], remarks: bool,
) -> None:  # fmt: skip
    """The document that `content` makes of the records. JSON goes to standard output, in its place if need be.

    Otherwise `remarks` puts candidates and flags on standard error, for a document that cannot hold notes.
    """
    with nullcontext(sys.stdout.buffer) if output is None else atomic_write(output) as file:
        done = list(progress(records, len(lines), "Writing"))
        file.write(b"" if json and output is None else content(done))
    for record, line in zip(done, lines, strict=True):
        if json:
            show(json_line(record))
        elif remarks:
            for text in _plain(record) * ("candidates" in record) + [f"flagged: {x}" for x in record["flags"]]:
                say(_where(input, line) + text)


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
