"""`inweave infill`."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import naming_lines, status, write_results
from inweave.errors import InweaveError, check_text


def _strength(text: str | None) -> float | tuple[float, ...] | None:
    try:
        values = () if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InweaveError(f"--lambda takes a number, or two with a comma between them, not {text!r}") from None
    return values[0] if len(values) == 1 else values or None


def infill(
    left: Annotated[str | None, typer.Argument(help="The text before the gap.")] = None,
    right: Annotated[str | None, typer.Argument(help="The text after it.")] = None,
    input: Annotated[Path | None, typer.Option(help="Stories as JSON Lines, CSV or TSV; - for standard input.")] = None,
    output: options.Output = None,
    method: Annotated[str, typer.Option(help="r2t, left-only, delorean or cold.")] = "r2t",
    model: Annotated[str, typer.Option(help="A GPT-2 model's Hub name or folder.")] = "openai-community/gpt2",
    sentences: Annotated[int, typer.Option(help="Sentences to write.")] = 1,
    strength: Annotated[
        str | None,
        typer.Option("--lambda", metavar="A[,B]", help="Pull toward RIGHT. Default: 7, or 2,8 for several sentences."),
    ] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 1.0,
    top_p: Annotated[float, typer.Option(help="Mass of the nucleus.")] = 0.9,
    seed: int = 0,
    tries: Annotated[int, typer.Option(help="Samples of a sentence before the result is flagged.")] = 20,
    iterations: Annotated[int | None, typer.Option(help="Stop DELOREAN or COLD after this many.")] = None,
    reverse_model: Annotated[str | None, typer.Option(help="COLD's right-to-left model.")] = None,
    ranker: Annotated[str, typer.Option(help="DELOREAN's BERT.")] = "google-bert/bert-base-cased",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = 16,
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
    sampling = {"sentences": sentences, "strength": _strength(strength), "temperature": temperature, "top_p": top_p}
    from inweave.decoders.infiller import Infiller

    infiller = Infiller.from_pretrained(
        model,
        method,
        device,
        precision,
        reverse_model,
        ranker,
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
    write_results(({key: getattr(result, key) for key in keys} for result in results), lines, input, output, json)
