"""The `inweave` command: argument parsing and printing only."""

import gc
import sys
import warnings

import typer

from inweave.cli import data, evaluate, infill, memory, report, table, train, translate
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
app.add_typer(table.app, name="table")
app.add_typer(data.app, name="data")
app.command()(report.report)


def main() -> None:
    """A user's mistake prints one line and exits with status 2."""
    try:
        sys.exit(app(standalone_mode=False) or 0)
    except typer.TyperException as error:
        message = error.format_message()  # type: ignore[attr-defined]
        if message.startswith("Usage:"):  # the help, for a command given no arguments
            print(message, file=sys.stderr)
        else:
            say(f"inweave: {message}")
    except InweaveError as error:
        say(f"inweave: {error}")
    except OSError as error:
        say(f"inweave: {error.filename}: {error.strerror}" if error.filename else f"inweave: {error}")
    sys.exit(2)


def run() -> None:
    """`main` as a process. Searching PyTorch's many objects for cycles would take a third of a short run."""
    warnings.showwarning = lambda message, *_: say(f"inweave: {message}")  # type: ignore[assignment]
    gc.set_threshold(500_000)
    try:
        main()
    finally:
        if "triton" not in sys.modules:  # its bindings complain of whatever is not collected
            gc.freeze()
