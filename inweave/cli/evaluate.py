"""`inweave eval`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from inweave.cli import options
from inweave.cli.console import json_line, naming_lines, progress, show
from inweave.errors import InweaveError
from inweave.formats.text import read_lines

app = typer.Typer(help="Score outputs against references.", no_args_is_help=True, rich_markup_mode=None)


def _print_table(rows: dict[str, dict[str, Any]]) -> None:
    first = next(iter(rows.values()))
    bands = first.get("bands", {})
    show(f"{'':16}{'BLEU':>14}{'chrF':>8}{'rounds':>8}" + "".join(f"{band:>12}" for band in bands))
    for name, row in rows.items():
        rounds = "" if row["iterations"] is None else f"{row['iterations']:.2f}"
        by_band = "".join(f"{row['bands'][band]['bleu']:12.2f}" for band in bands)
        show(f"{name:16}{row['bleu']:7.2f} ± {row['bleu_interval']:4.2f}{row['chrf']:8.2f}{rounds:>8}{by_band}")
    show(
        f"{'sentences':16}{first['sentences']:7}{'':23}" + "".join(f"{band['sentences']:12}" for band in bands.values())
    )
    show(f"BLEU {first['signature']}")
    show(f"chrF {first['chrf_signature']}")


@app.command()
def translate(
    input: Annotated[Path, typer.Option(help="Sources with their references, as a parallel file.")],
    hypotheses: Annotated[
        Path | None, typer.Option(help="Translations to score, one a line. Default: translate.")
    ] = None,
    memory: options.Memory = None,
    method: options.Method = "auto",
    editor: options.Editor = None,
    model: options.Model = None,
    retriever: options.Retriever = None,
    neighbors: options.Neighbors = 1,
    oracle_query: Annotated[
        bool, typer.Option("--oracle-query", help="Retrieve by the reference: an upper bound.")
    ] = False,
    beam: options.Beam = 1,
    max_rounds: options.MaxRounds = 10,
    repair: options.Repair = True,
    src: options.Src = None,
    tgt: options.Tgt = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 32,
    json: options.Json = False,
) -> None:
    """Print BLEU and chrF; with a memory, by similarity band and beside the copied match."""
    from inweave.eval.translation import nearest_matches, score
    from inweave.formats.parallel import read_units
    from inweave.retrieval.memory import Memory

    if hypotheses is None:
        from inweave.decoders.translator import Translator

        translator = Translator.from_pretrained(
            memory, method=method, editor=editor, model=model, retriever=retriever, neighbors=neighbors, beam=beam,
            max_rounds=max_rounds, repair=repair, src=src, tgt=tgt, device=device, precision=precision,
        )  # fmt: skip
        opened, known = translator.memory, translator.memory or translator.model
    else:
        known = opened = None if memory is None else Memory.load(memory, src or "en", tgt or "de")
    src, tgt = src or (known and known.src) or "en", tgt or (known and known.tgt) or "de"
    units = read_units([input], src, tgt)
    if not units:
        raise InweaveError(f"{input}: no sentence pairs found")
    lines, (sources, references) = ([unit.line for unit in units], zip(*(unit.cells for unit in units), strict=True))
    copied, bands = (None, None) if opened is None else nearest_matches(opened, sources)

    if hypotheses is None:
        start = time.perf_counter()
        with naming_lines(input, lines):
            stream = translator.translate_many(sources, batch_size, references=references if oracle_query else None)
        results = list(progress(stream, len(units), "Translating"))
        taken = {"ms_per_sentence": 1000 * (time.perf_counter() - start) / len(units)}
        record = score([x.text for x in results], references, tgt, bands, [x.iterations for x in results]) | taken
    else:
        texts = read_lines(hypotheses)
        if len(texts) == lines[-1]:  # lined up with the file, its blank lines included
            texts = [texts[line - 1] for line in lines]
        if len(texts) != len(units):
            raise InweaveError(f"{hypotheses} has {len(texts)} lines, but {input} has {len(units)} pairs")
        record = score(texts, references, tgt, bands)
    baseline = {} if copied is None else {"copy": score(copied, references, tgt, bands)}
    if json:
        show(json_line(record | baseline))
    else:
        _print_table({"hypotheses" if hypotheses else translator.method: record, **baseline})
