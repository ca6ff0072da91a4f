"""Scores as tables: fitted to a terminal, and in Markdown elsewhere."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from inweave.cli.console import show
from inweave.formats.text import printable

Records = Mapping[str, Mapping[str, Any]]
_EXTRAS = {
    "rp": "RP",
    "op": "OP",
    "words": "Words",
    "middle_perplexity": "Middle PPL",
    "right_perplexity": "Right PPL",
    "ms_per_story": "ms",
}
_METRICS = {"bleu4": "BLEU-4", "rouge_l": "ROUGE-L", "cider": "CIDEr", "bertscore": "BERTScore", "meteor": "METEOR"}


def show_table(rows: Sequence[Sequence[str]]) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.table import Column, Table

        table = Table(*(Column(heading, overflow="fold") for heading in rows[0]))
        for row in rows[1:]:
            table.add_row(*map(printable, row))
        Console(markup=False, emoji=False, highlight=False).print(table)
        return
    cells = [[printable(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        show("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def _number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def show_infilling(records: Records) -> None:
    def cell(record: Mapping[str, Any], metric: str) -> str:
        low, high = record["intervals"].get(metric, (0, 0))
        return "n/a" if record[metric] is None else f"{record[metric]:.2f} ± {(high - low) / 2:.2f}"

    first = next(iter(records.values()))
    extras = {key: title for key, title in _EXTRAS.items() if key in first}
    rows = [["System", *_METRICS.values(), *extras.values()]]
    for name, r in records.items():
        rows.append([name, *(cell(r, m) for m in _METRICS), *(_number(r.get(key)) for key in extras)])
    show_table(rows)
    show(f"stories:{first['stories']}|seeds:{first['seeds']}|{first['signature']}")


def show_translation(records: Records) -> None:
    first = next(iter(records.values()))
    bands = first.get("bands", {})
    rows = [
        [
            "System",
            "BLEU",
            "chrF",
            "Iterations",
            "ms",
            *(f"{name} ({band['sentences']})" for name, band in bands.items()),
        ]
    ]
    for name, r in records.items():
        overall = f"{r['bleu']:.2f} ± {r['bleu_interval']:.2f}", _number(r["chrf"]), _number(r["iterations"])
        rows.append(
            [name, *overall, _number(r.get("ms_per_sentence"), 1), *(_number(r["bands"][b]["bleu"]) for b in bands)]
        )
    show_table(rows)
    show(f"sentences:{first['sentences']}|BLEU {first['signature']}|chrF {first['chrf_signature']}")
