"""The `inweave` command: argument parsing and printing only."""

import sys

import typer

from inweave.cli import evaluate, infill, memory, train, translate
from inweave.cli.console import say
from inweave.errors import InweaveError

app = typer.Typer(
    help="Fill the gap between two sentences, or translate by editing a translation memory's nearest match.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(infill.infill)
app.command()(translate.translate)
app.command()(train.train)
app.add_typer(memory.app, name="memory")
app.add_typer(evaluate.app, name="eval")


def main() -> None:
    try:
        app()
    except InweaveError as error:
        say(f"inweave: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"inweave: {error.filename}: {error.strerror}" if error.filename else f"inweave: {error}")
        sys.exit(2)
