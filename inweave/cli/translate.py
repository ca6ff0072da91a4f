"""`inweave translate`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inweave.cli import options
from inweave.cli.console import check_distinct, naming_lines, profiling, say, write_document, write_results
from inweave.errors import InweaveError, check_text
from inweave.formats.text import check_plain, printable, read_lines

if TYPE_CHECKING:
    from inweave.decoders.results import Translation

_STYLES = {"keep": ("{}", ""), "delete": ("[-{}-]", "red strike"), "insert": ("{{+{}+}}", "bold green")}


def _show_trace(result: "Translation") -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True, soft_wrap=True, highlight=False)
    console.print(Text.assemble(("source   ", "dim"), printable(result.source)))
    if result.neighbor:
        console.print(
            Text.assemble(
                ("match    ", "dim"), printable(f"{result.neighbor.source} ({result.neighbor.similarity:.2f})")
            )
        )
    for number, edits in enumerate(result.trace, 1):
        line = Text.assemble((f"round {number:<3}", "dim"))
        for kind, text in edits:
            form, style = _STYLES[kind]
            line.append(" " * (text.startswith(" ") and len(line) > 9)).append(
                form.format(printable(text.removeprefix(" "))), style
            )
        console.print(line)


def translate(
    text: Annotated[str | None, typer.Argument(help="One sentence.")] = None,
    input: Annotated[
        Path | None, typer.Option(help="PO, POT, XLIFF, or one sentence a line; - for standard input.")
    ] = None,
    output: options.Output = None,
    memory: options.Memory = None,
    method: options.Method = "auto",
    editor: options.Editor = None,
    model: options.Model = None,
    retriever: options.Retriever = None,
    neighbors: options.Neighbors = 1,
    draft: Annotated[str | None, typer.Option(help="Edit this translation of TEXT instead of the match's.")] = None,
    oracle_query: Annotated[
        Path | None, typer.Option(help="References, one a line, to retrieve by: an upper bound for analysis.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show each round's deletions and insertions.")] = False,
    beam: options.Beam = 1,
    max_rounds: options.MaxRounds = 10,
    repair: options.Repair = True,
    guidance: options.Guidance = 1.0,
    src: options.Src = None,
    tgt: options.Tgt = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 32,
    profile: options.Profile = None,
    json: options.Json = False,
) -> None:
    """Translate with a translation memory: a text, lines, or what a PO or XLIFF file lacks."""
    from inweave.formats.document import check_pair, open_document

    document = None if input is None else open_document(input)
    check_distinct(output, oracle_query, None if document and memory == input else memory)
    if (input is None) == (text is None) or (input is not None and draft is not None):
        raise InweaveError("give either TEXT, with or without --draft, or --input FILE")
    if document is not None:
        src, tgt = src or document.stated.src, tgt or next(iter(document.stated.others), None)
        sources = []
    elif input is not None:
        check_plain(input, "PO, XLIFF, or one sentence a line")
        sources = read_lines(input)
    else:
        check_text(text or "", "the text")
        sources = [text or ""]
    references = None if oracle_query is None else read_lines(oracle_query)
    from inweave.decoders.results import filling
    from inweave.decoders.translator import Translator

    translator = Translator.from_pretrained(
        memory, method=method, editor=editor, model=model, retriever=retriever, neighbors=neighbors, beam=beam,
        max_rounds=max_rounds, repair=repair, guidance=guidance, src=src, tgt=tgt, device=device, precision=precision,
    )  # fmt: skip
    lines = list(range(1, len(sources) + 1))
    if document is not None:
        check_pair(input, document.stated, translator.src, translator.tgt)
        units = document.open_units(translator.tgt)
        lines, sources = [line for line, _ in units], [source for _, source in units]
    with naming_lines(input, lines):
        results = translator.translate_many(sources, batch_size, None if draft is None else [draft], references)
    counts: Counter[str] = Counter()
    fillings = []

    def record(result: "Translation") -> dict[str, Any]:
        counts.update([result.kind] + ["flagged"] * bool(result.flags))
        if document is not None:
            fillings.append(filling(result))
        if trace and result.source.strip():
            _show_trace(result)
        neighbor = result.neighbor and result.neighbor._asdict()
        fields = {"source": result.source, "text": result.text, "neighbor": neighbor, "iterations": result.iterations}
        return {**fields, "flags": result.flags, "kind": result.kind, **({"trace": result.trace} if trace else {})}

    with profiling(profile):
        if document is None:
            write_results(map(record, results), lines, input, output, json)
        else:
            write_document(
                map(record, results),
                lines,
                input,
                output,
                json,
                lambda _: document.filled(fillings, translator.tgt),
                remarks=False,
            )
    if input is not None:
        names = {"exact": "exact", "edited": "edited", "machine": "machine translated", "copied": "copied"}
        shares = ", ".join(f"{counts[kind]} {name}" for kind, name in names.items() if kind != "copied" or counts[kind])
        say(f"{sum(counts[kind] for kind in names)} units: {shares}; {counts['flagged']} flagged")
