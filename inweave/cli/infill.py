"""`inweave infill`."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inweave.cli import options
from inweave.cli.console import check_distinct, naming_lines, profiling, say, status, write_document, write_results
from inweave.errors import InweaveError, check_text
from inweave.formats.drafts import GAP, Draft
from inweave.formats.stories import Story, read_exemplars, read_stories
from inweave.formats.text import decoded, name_of, plain_text, read_bytes
from inweave.journal import Journal

if TYPE_CHECKING:
    from inweave.decoders.infiller import Infill


def infill(
    left: Annotated[str | None, typer.Argument(help="The text before the gap.")] = None,
    right: Annotated[str | None, typer.Argument(help="The text after it.")] = None,
    input: Annotated[
        Path | None, typer.Option(help="A text with [...] gaps, or stories; - for standard input.")
    ] = None,
    output: options.Output = None,
    method: options.InfillMethod = "ranked",
    model: options.LanguageModel = None,
    sentences: options.Sentences = 1,
    strength: options.Strength = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = 0.9,
    seed: int = 0,
    candidates: Annotated[int | None, typer.Option(min=1, help="Give so many ranked middles, with scores.")] = None,
    examples: Annotated[Path | None, typer.Option(help="Stories with middles, to show the model.")] = None,
    tries: Annotated[int, typer.Option(help="Samples of a sentence before the result is flagged.")] = 20,
    iterations: Annotated[int | None, typer.Option(help="Stop TIGS, DELOREAN or COLD after this many.")] = None,
    reverse_model: options.ReverseModel = None,
    ranker: Annotated[str, typer.Option(help="DELOREAN's BERT.")] = "google-bert/bert-base-cased",
    word_vectors: Annotated[Path | None, typer.Option(help="K2T's GloVe file.")] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 16,
    profile: options.Profile = None,
    json: options.Json = False,
) -> None:
    """Write the text between LEFT and RIGHT, or fill a file's gaps."""
    source = _read(left, right, input)
    check_distinct(output, input, examples)
    settings: dict[str, Any] = {
        "model": model, "method": method, "device": device, "precision": precision, "reverse_model": reverse_model,
        "ranker": ranker, "word_vectors": word_vectors, "examples": examples and read_exemplars(examples),
        "sentences": sentences, "strength": options.strength_from(strength), "temperature": temperature,
        "top_p": top_p, "seed": seed, "tries": tries, "iterations": iterations, "candidates": candidates or 1,
    }  # fmt: skip
    from inweave.decoders.infiller import Infiller

    infiller, iteration = Infiller.from_pretrained(**settings), count()
    infiller.on_iteration = lambda: status(f"iteration {next(iteration)}")
    journal = Journal(output, [settings, candidates, source])
    if skipped := len(journal.done):
        say(f"continuing after {skipped} results from {journal.path}")

    def record(result: "Infill") -> dict[str, Any]:
        others = {"candidates": [other._asdict() for other in result.candidates]} if candidates else {}
        return {"left": result.left, "right": result.right, "text": result.text, "flags": result.flags, **others}

    if isinstance(source, list):
        lines = [story.line for story in source]
        with naming_lines(input, lines[skipped:]):
            results = infiller.infill_many([story[:2] for story in source[skipped:]], batch_size)
        with profiling(profile):
            write_results(journal.continued(map(record, results)), lines, input, output, json)
    else:
        draft = Draft(source[0])
        with profiling(profile), naming_lines(input, draft.lines):
            results = infiller.infill_gaps(draft, [done["text"] for done in journal.done])
            records = journal.continued(map(record, results))
            write_document(
                records,
                draft.lines,
                input,
                output,
                json,
                lambda done: draft.filled([x["text"] for x in done]).encode(source[1]),
                remarks=True,
            )
    journal.remove()


def _read(left: str | None, right: str | None, input: Path | None) -> list[Story] | tuple[str, str]:
    """Stories, or a document's text and encoding."""
    if input is None and left is not None and right is not None:
        check_text(left, "the left text")
        check_text(right, "the right text")
        return [Story(left, right, [], 0)]
    if input is None or left is not None:
        raise InweaveError("give either LEFT and RIGHT, or --input FILE")
    text, encoding = decoded(read_bytes(input), name_of(input))
    if input.suffix.lower() in (".jsonl", ".json", ".csv", ".tsv"):
        return read_stories(input, plain_text(text))
    try:
        return read_stories(input, plain_text(text))
    except InweaveError as error:
        if not GAP.search(text):
            raise InweaveError(f"{error}; nor is there a [...] to fill") from None
        return text, encoding
