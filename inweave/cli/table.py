"""`inweave table`."""

import json as jsonlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from inweave.cli import options
from inweave.cli.console import naming_lines, progress, say, show
from inweave.cli.scores import Records, show_infilling, show_translation
from inweave.errors import InweaveError
from inweave.files import atomic_write
from inweave.formats.text import json_line

app = typer.Typer(
    help="Reproduce the papers' tables. A command resumes where it stopped, and shards under torchrun.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Folder = Annotated[Path, typer.Option("--output", help="A folder for finished parts and for the table as JSON.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only the first so many inputs.")]


def _publish(name: str, records: Records | None, folder: Path, json: bool, table: Callable[[Records], None]) -> None:
    if records is None:  # another process of the job has them
        return
    with atomic_write(folder / f"{name}.json") as file:
        file.write(jsonlib.dumps(records, indent=1).encode())
    if json:
        for system, record in records.items():
            show(json_line({"system": system, **record}))
    else:
        table(records)


def _infilling(name: str, help: str, middle: int, sweeps: bool, size: int | None = None) -> None:
    @app.command(name, help=help)
    def command(
        input: Annotated[Path, typer.Option(help="Stories with references.")],
        folder: Folder,
        method: Annotated[
            list[str] | None,
            typer.Option(help="Repeatable. Default: left-only and r2t.", hidden=sweeps or name == "ablation"),
        ] = None,
        sentences: options.Sentences = middle,
        model: Annotated[str, typer.Option(help="One causal language model for all rows.")] = "openai-community/gpt2",
        reverse_model: options.ReverseModel = None,
        judge: Annotated[str | None, typer.Option(help="A language model whose perplexities are added.")] = None,
        seeds: options.Seeds = 1 if size is None else 10,
        limit: Limit = size,
        device: options.Device = "auto",
        precision: options.Precision = "auto",
        batch_size: options.BatchSize = 32,
        json: options.Json = False,
    ) -> None:
        from inweave.eval import r2t_tables
        from inweave.eval.jobs import Runner
        from inweave.formats.stories import grouped, read_stories
        from inweave.models.processes import joined

        rows = read_stories(input)
        with naming_lines(input, [row.line for row in rows]):
            stories = grouped(rows)[0][:limit]
        systems = (
            r2t_tables.sweep(sentences) if sweeps else r2t_tables.methods(method or ["left-only", "r2t"], sentences)
        )
        systems = r2t_tables.ablations(sentences) if name == "ablation" else systems
        with joined(device) as place, naming_lines(input, [story.line for story in stories]):
            experiment = r2t_tables.Experiment(
                model, Runner(folder, place, progress), precision, batch_size, reverse_model, say, judge
            )
            records = experiment.run(stories, systems, range(seeds))
        _publish(name, records, folder, json, show_infilling)
        if sweeps and records:
            say(f"highest ROUGE-L with OP at most 10: {r2t_tables.best(records)}")


def _translation(name: str, help: str) -> None:
    @app.command(name, help=help)
    def command(
        input: Annotated[Path, typer.Option(help="Sources with their references, as a parallel file.")],
        memory: Annotated[Path, typer.Option(help="A memory's folder, or a parallel file.")],
        folder: Folder,
        model: Annotated[
            list[str] | None, typer.Option(help="Editors and baselines; repeatable. Default: bundled.")
        ] = None,
        retriever: Annotated[
            list[str] | None, typer.Option(help="Repeatable. Default: tfidf, tfidf-lcs and sentvec.")
        ] = None,
        src: str = "en",
        tgt: str = "de",
        limit: Limit = None,
        device: options.Device = "auto",
        precision: options.Precision = "auto",
        batch_size: options.BatchSize = 32,
        json: options.Json = False,
    ) -> None:
        from inweave.eval import edit_tables
        from inweave.eval.jobs import Runner
        from inweave.formats.parallel import read_test_set
        from inweave.models.processes import joined
        from inweave.retrieval.memory import check_retriever

        retrievers = list(map(check_retriever, retriever or edit_tables.RETRIEVERS))
        systems = edit_tables.systems_of(name, model or ["bundled"], retrievers)
        if not systems or len({system.name for system in systems}) < len(systems):
            raise InweaveError("give at least one editor, and models whose folders have different names")
        with joined(device) as place:
            experiment = edit_tables.Experiment(
                memory, src, tgt, Runner(folder, place, progress), precision, batch_size
            )
            lines, pairs = read_test_set(input, experiment.memory.src, experiment.memory.tgt)
            with naming_lines(input, lines):
                records = experiment.run(pairs[:limit], systems)
        _publish(name, records, folder, json, show_translation)


_infilling("art", "R2T Table 3: methods for one middle sentence.", 1, sweeps=False)
_infilling("rocstories", "R2T Table 4: methods for three middle sentences.", 3, sweeps=False)
_infilling("ablation", "The ranked method with each of its changes undone.", 1, sweeps=False)
_infilling("lambda", "R2T Table 8: λ from 0 to 11.", 1, sweeps=True)
_infilling("schedule", "R2T Table 9: (a, b) for three sentences.", 3, sweeps=True)
_infilling("tune", "R2T Tables 10 and 11: choose λ on 20 stories, such as your own.", 1, sweeps=True, size=20)
_translation("retrievers", "NeighborEdit Table 2: models by retrievers.")
_translation("queries", "NeighborEdit Table 3: SRC, ORACLE and random queries.")
_translation("neighbors", "NeighborEdit Table 4: five neighbors, picked by the model and by the reference.")
