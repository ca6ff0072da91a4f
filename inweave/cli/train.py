"""`inweave train`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import progress, say, show
from inweave.formats.text import json_line


def train(
    files: Annotated[list[Path], typer.Argument(help="Parallel files, or one memory's folder.")],
    output: Annotated[Path, typer.Option(help="The model's folder. The same command resumes a run in it.")],
    src: options.Src = None,
    tgt: options.Tgt = None,
    dev: Annotated[Path | None, typer.Option(help="Pairs to tune on. Default: a part of FILES, held out.")] = None,
    recipe: Annotated[str | None, typer.Option(help="improved, paper, levenshtein or autoregressive.")] = None,
    preset: Annotated[str, typer.Option(help="small, tiny, or paper for the paper's full setup.")] = "small",
    init: Annotated[str | None, typer.Option(help="A model to continue from: its folder, or `bundled`.")] = None,
    steps: Annotated[int | None, typer.Option(help="Optimizer steps.")] = None,
    batch_tokens: Annotated[int | None, typer.Option(help="Target tokens in a step.")] = None,
    micro_tokens: Annotated[int | None, typer.Option(help="The most target tokens in one pass.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Peak learning rate.")] = None,
    vocabulary: Annotated[int | None, typer.Option(help="Subwords, shared by both languages.")] = None,
    alpha: Annotated[float | None, typer.Option(help="The paper recipe's share of thinned targets.")] = None,
    retriever: Annotated[str | None, typer.Option(help="How training pairs find their neighbors.")] = None,
    oracle_query: Annotated[bool, typer.Option("--oracle-query", help="Find them by the reference.")] = False,
    seed: int = 0,
    device: options.Device = "auto",
    precision: Annotated[str, typer.Option(help="auto, float32 or bfloat16.")] = "auto",
    json: options.Json = False,
) -> None:
    """Train an editor or a baseline on parallel text."""
    from inweave.retrieval.memory import Memory
    from inweave.training import run
    from inweave.training.settings import Settings

    settings = Settings.preset(
        preset, adapting=init is not None, recipe=recipe, steps=steps, batch_tokens=batch_tokens,
        micro_tokens=micro_tokens, rate=learning_rate, vocabulary=vocabulary, alpha=alpha, retriever=retriever,
        oracle_query=oracle_query, seed=seed,
    )  # fmt: skip
    memory = Memory.load(files[0], src, tgt) if len(files) == 1 else Memory.from_files(files, src, tgt)
    pairs = None if dev is None else list(Memory.from_files([dev], memory.src, memory.tgt))
    # The card travels with the model, so it names files without their folders.
    command = shlex.join(["inweave", *(Path(word).name if os.sep in word else word for word in sys.argv[1:])])
    score = run.train(memory, output, settings, pairs, init, device, precision, say, progress, command)
    if score is not None:
        summary = f"{output}: dev BLEU {score.bleu:.1f}, chrF {score.chrf:.1f}"
        show(json_line({"model": str(output), **score._asdict()}) if json else summary)
