"""`inweave report`."""

from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import say, show
from inweave.cli.scores import show_table
from inweave.errors import InweaveError
from inweave.files import atomic_write
from inweave.formats.text import json_line


def report(
    runs: Annotated[list[Path], typer.Argument(help="A benchmark's JSON; or an old and a new one, to compare them.")],
    output: Annotated[Path | None, typer.Option(help="The HTML page. Default: beside the last JSON file.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Also write the chart of peers as this SVG file.")] = None,
    json: options.Json = False,
) -> None:
    """Give a verdict on each of the papers' speed claims, and write it as a page with plots."""
    from inweave.eval.claims import claims, peers
    from inweave.eval.page import Table, page, peer_chart
    from inweave.eval.timings import read_run, slower

    output = output or runs[-1].with_suffix(".html")
    if len(runs) > 2 or {output.resolve(), chart and chart.resolve()} & {path.resolve() for path in runs}:
        raise InweaveError("give one or two JSON files, and an output that is neither")
    *earlier, run = map(read_run, runs)
    tables: list[Table] = [("Claims", [("Claim", "Setting", "Paper", "Ours", "Verdict", "Method"), *claims(run)])]
    if found := peers(run):
        tables.append(("Peers", [("Work", "Sides", "Ratio", "Method"), *found]))
    for old in earlier:
        worse = [
            (t.group, t.name, ratio.text("×"), t.seconds.scaled(1000).text(" ms")) for t, ratio in slower(old, run)
        ]
        tables.append(
            (
                f"Slower than in {runs[0].name}" + ": nothing" * (not worse),
                [("Work", "Side", "Slowdown", "Now"), *worse],
            )
        )

    if not json:
        show(run.machine)
    for title, (header, *rows) in tables:
        if json:
            for row in rows:
                show(
                    json_line(
                        {"table": title.split()[0].lower(), **dict(zip(map(str.lower, header), row, strict=True))}
                    )
                )
        else:
            show("")
            show(title)
            show_table([header, *rows])
    content = page(run, tables)
    with atomic_write(output) as file:
        file.write(content.encode(errors="replace"))
    if chart is not None:
        with atomic_write(chart) as file:
            file.write(peer_chart(run).encode())
    say(f"wrote {output}")
