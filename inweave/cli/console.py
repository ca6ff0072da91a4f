"""Options, output and progress that the commands share."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from inweave.files import atomic_write

T = TypeVar("T")

Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[
    str, typer.Option(help="auto (int8 on the CPU, float16 on CUDA), float32, int8, float16 or bfloat16.")
]
BatchSize = Annotated[int, typer.Option(help="Inputs decoded together.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Retriever = Annotated[
    str | None,
    typer.Option(
        help="tfidf-edit (default), tfidf, tfidf-lcs, tfidf-subsequence, sentvec[:MODEL] or random."
    ),
]
Output = Annotated[Path | None, typer.Option(help="Write here instead of standard output.")]

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that text stays one line of text on a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def json_line(record: dict[str, Any]) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(record, ensure_ascii=False))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def results_to(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes one line, to standard output or atomically to `path`."""
    if path is None:
        yield lambda line: print(printable(line), flush=True)
    else:
        with atomic_write(path) as file:
            yield lambda line: file.write(f"{printable(line)}\n".encode())


def progress(items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Show a progress bar on standard error, if it is a terminal."""
    if total < 2 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import Progress

    def tracked() -> Iterator[T]:
        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
        with bar:
            yield from bar.track(items, total, description=label)

    return tracked()
