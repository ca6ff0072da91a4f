"""`inweave data`."""

from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import say, show
from inweave.formats.text import json_line

app = typer.Typer(help="Download and prepare the papers' data sets.", no_args_is_help=True, rich_markup_mode=None)
Folder = Annotated[Path, typer.Option(help="The data folder; each set gets a folder in it.")]
Archive = Annotated[str | None, typer.Option(help="The archive's file or address. Default: the publisher's.")]


def _list(counts: dict[Path, int], json: bool) -> None:
    for path, count in counts.items():
        show(json_line({"file": str(path), "lines": count}) if json else f"{path}: {count} lines")


@app.command()
def art(output: Folder = Path("data"), archive: Archive = None, json: options.Json = False) -> None:
    """ART, the αNLG stories (Bhagavatula et al. 2020)."""
    from inweave.formats import corpora

    _list(corpora.prepare_art(output, archive or corpora.ART), json)


@app.command("jrc-acquis")
def jrc_acquis(
    output: Folder = Path("data"),
    src: str = "en",
    tgt: str = "de",
    seed: Annotated[int, typer.Option(help="Of the split.")] = 0,
    archive: Archive = None,
    json: options.Json = False,
) -> None:
    """JRC-Acquis from OPUS: tokenized, without duplicates, and split."""
    from inweave.formats import corpora

    if not json:
        say("fetching and tokenizing; the whole corpus takes several minutes")
    _list(corpora.prepare_jrc_acquis(output, src, tgt, seed, archive), json)
