"""`inweave eval`."""

import json as jsonlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import naming_lines, progress, say, show
from inweave.cli.scores import Records, show_infilling, show_translation
from inweave.errors import InweaveError
from inweave.formats.text import json_line, read_lines

app = typer.Typer(help="Score outputs against references.", no_args_is_help=True, rich_markup_mode=None)
Hypotheses = Annotated[
    Path | None, typer.Option(help="Outputs to score, one a line or as JSON Lines. Default: generate.")
]


def _hypotheses(path: Path) -> list[str]:
    """One text a line, or the JSON Lines that --json writes."""
    lines = read_lines(path)
    try:
        return [" ".join(jsonlib.loads(line)["text"].split()) for line in lines if line.strip()] or lines
    except (ValueError, LookupError, TypeError, AttributeError):
        return lines


def _aligned(path: Path, input: Path, lines: Sequence[int], other_size: int | None = None) -> list[str]:
    texts = _hypotheses(path)
    if len(texts) == lines[-1]:  # lined up with the file, its blank lines included
        return [texts[line - 1] for line in lines]
    if len(texts) not in (len(lines), other_size):
        raise InweaveError(f"{path} has {len(texts)} lines, but {input} has {len(lines)} inputs")
    return texts


def _show(records: Records, json: bool, table: Callable[[Records], None]) -> None:
    """In JSON the system's scores come first, and the baselines' under their names."""
    (_, own), *baselines = records.items()
    if json:
        show(json_line({**own, **{name.replace(" ", "_"): record for name, record in baselines}}))
    else:
        table(records)


@app.command()
def infill(
    input: Annotated[Path, typer.Option(help="Stories with references.")],
    hypotheses: Hypotheses = None,
    method: options.InfillMethod = "ranked",
    model: options.LanguageModel = None,
    sentences: options.Sentences = 1,
    strength: options.Strength = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = 0.9,
    seed: int = 0,
    seeds: options.Seeds = 1,
    reverse_model: options.ReverseModel = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 32,
    json: options.Json = False,
) -> None:
    """Print BLEU-4, ROUGE-L, CIDEr, BERTScore, METEOR, RP and OP, beside copying either end."""
    from inweave.decoders.infiller import default_model
    from inweave.eval.infilling import score_systems
    from inweave.eval.jobs import Runner
    from inweave.eval.r2t_tables import Experiment
    from inweave.formats.stories import grouped, read_stories
    from inweave.models.placement import choose_device

    rows = read_stories(input)
    with naming_lines(input, [row.line for row in rows]):
        stories, last_rows = grouped(rows)
    records: Records | None
    if hypotheses is None:
        system = {"method": method, "sentences": sentences, "temperature": temperature, "top_p": top_p}
        system["strength"] = options.strength_from(strength)
        experiment = Experiment(
            model or default_model(method),
            Runner(None, choose_device(device), progress),
            precision,
            batch_size,
            reverse_model,
            say,
        )
        with naming_lines(input, [story.line for story in stories]):
            records = experiment.run(stories, {method: system}, range(seed, seed + seeds))
    else:
        texts = _aligned(hypotheses, input, [row.line for row in rows], len(stories))
        texts = [texts[row] for row in last_rows] if len(texts) == len(rows) else texts
        records = score_systems(stories, {"hypotheses": [texts]}, device, precision, say)
    _show(records or {}, json, show_infilling)


@app.command()
def translate(
    input: Annotated[Path, typer.Option(help="Sources with their references, as a parallel file.")],
    hypotheses: Hypotheses = None,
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
    guidance: options.Guidance = 1.0,
    src: options.Src = None,
    tgt: options.Tgt = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 32,
    json: options.Json = False,
) -> None:
    """Print BLEU and chrF; with a memory, by similarity band and beside the copied match."""
    from inweave.eval.translation import nearest_matches, score
    from inweave.formats.parallel import languages_of, read_test_set
    from inweave.retrieval.memory import Memory

    if hypotheses is None:
        from inweave.decoders.translator import Translator

        translator = Translator.from_pretrained(
            memory, method=method, editor=editor, model=model, retriever=retriever, neighbors=neighbors, beam=beam,
            max_rounds=max_rounds, repair=repair, guidance=guidance, src=src, tgt=tgt, device=device,
            precision=precision,
        )  # fmt: skip
        opened, src, tgt = translator.memory, translator.src, translator.tgt
    else:
        opened = None if memory is None else Memory.load(memory, src, tgt)
        src, tgt = (src or opened.src, tgt or opened.tgt) if opened else languages_of([input], src, tgt)
    lines, pairs = read_test_set(input, src, tgt)
    sources, references = zip(*pairs, strict=True)
    copied, bands = (None, None) if opened is None else nearest_matches(opened, sources)

    if hypotheses is None:
        start = time.perf_counter()
        with naming_lines(input, lines):
            stream = translator.translate_many(sources, batch_size, references=references if oracle_query else None)
        results = list(progress(stream, len(lines), "Translating"))
        taken = {"ms_per_sentence": 1000 * (time.perf_counter() - start) / len(lines)}
        record = score([x.text for x in results], references, tgt, bands, [x.iterations for x in results]) | taken
    else:
        record = score(_aligned(hypotheses, input, lines), references, tgt, bands)
    baseline = {} if copied is None else {"copy": score(copied, references, tgt, bands)}
    _show({"hypotheses" if hypotheses else translator.method: record, **baseline}, json, show_translation)
