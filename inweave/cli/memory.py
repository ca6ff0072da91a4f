"""`inweave memory`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inweave.cli import options
from inweave.cli.console import check_distinct, say, show
from inweave.errors import InweaveError
from inweave.formats.text import json_line

if TYPE_CHECKING:
    from inweave.retrieval.memory import Memory

app = typer.Typer(help="Build and search translation memories.", no_args_is_help=True, rich_markup_mode=None)
Files = Annotated[
    list[Path], typer.Argument(help="TMX, XLIFF, PO, MO, TSV or CSV files, or line-aligned NAME.SRC and NAME.TGT.")
]
Folder = Annotated[Path, typer.Argument(help="The memory's folder.")]


def _describe(memory: "Memory", json: bool) -> None:
    record = {"pairs": len(memory), "skipped": memory.skipped, "src": memory.src, "tgt": memory.tgt}
    show(json_line(record) if json else f"{len(memory)} pairs, {memory.src} to {memory.tgt}, {memory.skipped} skipped")


@app.command()
def build(
    files: Files,
    output: Annotated[Path, typer.Option(help="The memory's folder. A memory already there is replaced.")],
    src: options.Src = None,
    tgt: options.Tgt = None,
    json: options.Json = False,
) -> None:
    """Index parallel files."""
    from inweave.retrieval.memory import Memory

    memory = Memory.from_files(files, src, tgt)
    memory.save(output)
    _describe(memory, json)


@app.command()
def add(folder: Folder, files: Files, json: options.Json = False) -> None:
    """Add parallel files to a memory. For one source, the newest translation wins."""
    from inweave.retrieval.memory import Memory

    _describe(Memory.add_files(folder, files), json)


@app.command()
def info(folder: Folder, json: options.Json = False) -> None:
    """Print a memory's size and languages."""
    from inweave.retrieval.memory import Memory

    _describe(Memory.load(folder), json)


@app.command()
def export(folder: Folder, output: Annotated[Path, typer.Option(help="The TMX file.")]) -> None:
    """Write a memory as TMX."""
    from inweave.retrieval.memory import Memory

    if output.suffix.lower() != ".tmx":
        raise InweaveError(f"{output}: a memory is exported as TMX, so the name must end in .tmx")
    check_distinct(output, folder)
    Memory.load(folder).export(output)


@app.command()
def search(
    folder: Folder,
    text: str,
    k: Annotated[int, typer.Option("-k", help="How many matches.")] = 5,
    retriever: options.Retriever = None,
    json: options.Json = False,
) -> None:
    """Print the nearest pairs: score, source and target."""
    from inweave.retrieval.memory import DEFAULT_RETRIEVER, Memory

    matches = Memory.load(folder).search(text, k, retriever or DEFAULT_RETRIEVER)
    for match in matches:
        show(json_line(match._asdict()) if json else f"{match.score:.3f}\t{match.source}\t{match.target}")
    if not matches:
        say("no source shares a word with the query")
