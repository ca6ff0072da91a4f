"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto (int8 on the CPU, float16 on CUDA), float32, int8, float16 or bfloat16.")]
BatchSize = Annotated[int, Option(help="Inputs decoded together.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Output = Annotated[Path | None, Option(help="Write here instead of standard output.")]

Memory = Annotated[Path | None, Option(help="A memory's folder, or a parallel file.")]
Method = Annotated[str, Option(help="auto, neighbor-edit, levenshtein, autoregressive or copy.")]
Editor = Annotated[Path | None, Option(help="An edit model's folder. Default: the bundled English-German one.")]
Model = Annotated[Path | None, Option(help="A left-to-right model's folder.")]
Retriever = Annotated[
    str | None, Option(help="tfidf-edit (default), tfidf, tfidf-lcs, tfidf-subsequence, sentvec[:MODEL] or random.")
]
Neighbors = Annotated[int, Option(help="Matches to edit; one result is picked.")]
Beam = Annotated[int, Option(help="Beam width of the autoregressive method.")]
MaxRounds = Annotated[int, Option(help="Limit on counted rounds of editing.")]
Repair = Annotated[bool, Option(help="Put the input's numbers, placeholders, options and tags right.")]
Src = Annotated[str | None, Option(help="Source language of parallel files. Default: the model's.")]
Tgt = Annotated[str | None, Option(help="Their target language.")]
