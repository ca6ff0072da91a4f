"""`inweave infill`."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import naming_lines, profiling, status, write_results
from inweave.errors import InweaveError, check_text


def infill(
    left: Annotated[str | None, typer.Argument(help="The text before the gap.")] = None,
    right: Annotated[str | None, typer.Argument(help="The text after it.")] = None,
    input: Annotated[Path | None, typer.Option(help="Stories as JSON Lines, CSV or TSV; - for standard input.")] = None,
    output: options.Output = None,
    method: options.InfillMethod = "r2t",
    model: options.LanguageModel = options.GPT2,
    sentences: options.Sentences = 1,
    strength: options.Strength = None,
    temperature: options.Temperature = 1.0,
    top_p: options.TopP = 0.9,
    seed: int = 0,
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
    """Write the text between LEFT and RIGHT."""
    from inweave.formats.stories import Story, read_stories

    if input is not None and left is None:
        stories = read_stories(input)
    elif input is None and left is not None and right is not None:
        check_text(left, "the left text")
        check_text(right, "the right text")
        stories = [Story(left, right, [], 0)]
    else:
        raise InweaveError("give either LEFT and RIGHT, or --input FILE")
    sampling = {
        "sentences": sentences,
        "strength": options.strength_from(strength),
        "temperature": temperature,
        "top_p": top_p,
    }
    from inweave.decoders.infiller import Infiller

    infiller = Infiller.from_pretrained(
        model,
        method,
        device,
        precision,
        reverse_model,
        ranker,
        word_vectors,
        seed=seed,
        tries=tries,
        iterations=iterations,
        **sampling,
    )
    iteration = count()
    infiller.on_iteration = lambda: status(f"iteration {next(iteration)}")
    lines = [story.line for story in stories]
    with naming_lines(input, lines):
        results = infiller.infill_many([(story.left, story.right) for story in stories], batch_size)
    keys = "left", "right", "text", "flags"
    with profiling(profile):
        write_results(({key: getattr(result, key) for key in keys} for result in results), lines, input, output, json)
