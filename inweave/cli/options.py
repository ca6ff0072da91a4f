"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from inweave.errors import InweaveError

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto (int8 on the CPU, float16 on CUDA), float32, int8, float16 or bfloat16.")]
BatchSize = Annotated[int, Option(help="Inputs decoded together.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Output = Annotated[Path | None, Option(help="Write here instead of standard output.")]
Profile = Annotated[
    str | None, Option(metavar="FILE", help="Write a trace for Perfetto; or `nvtx`, to mark stages for Nsight.")
]

Memory = Annotated[Path | None, Option(help="A memory's folder, or a parallel file.")]
Method = Annotated[str, Option(help="auto, neighbor-edit, guided, levenshtein, autoregressive or copy.")]
Editor = Annotated[Path | None, Option(help="An edit model's folder. Default: the bundled English-German one.")]
Model = Annotated[str | None, Option(help="A left-to-right model's Hub name or folder. Default: t5-small or OPUS-MT.")]
Guidance = Annotated[float, Option(help="Scales the guided method's bonus; 0 is the model alone.")]
Retriever = Annotated[
    str | None, Option(help="tfidf-edit (default), tfidf, tfidf-lcs, tfidf-subsequence, sentvec[:MODEL] or random.")
]
Neighbors = Annotated[int, Option(help="Matches to edit; one result is picked.")]
Beam = Annotated[int, Option(help="Beam width of the autoregressive method.")]
MaxRounds = Annotated[int, Option(help="Limit on counted rounds of editing.")]
Repair = Annotated[bool, Option(help="Put the input's numbers, placeholders, options and tags right.")]
Src = Annotated[str | None, Option(help="Source language. Default: what the files or the model state, or en.")]
Tgt = Annotated[str | None, Option(help="Target language. Default: likewise, or de.")]

InfillMethod = Annotated[str, Option(help="ranked, r2t, left-only, k2t, tigs, delorean or cold.")]
LanguageModel = Annotated[
    str | None,
    Option(help="A causal language model's Hub name or folder. Default: SmolLM2-135M for ranked, else GPT-2."),
]
ReverseModel = Annotated[str | None, Option(help="COLD's right-to-left model.")]
Sentences = Annotated[int, Option(help="Sentences to write.")]
Strength = Annotated[
    str | None, Option("--lambda", metavar="A[,B]", help="Pull toward RIGHT. For r2t: 7, or 2,8 for several sentences.")
]
Temperature = Annotated[float | None, Option(help="0 is greedy. Default: 0.7 for ranked, else 1.")]
TopP = Annotated[float, Option(help="Mass of the nucleus.")]
Seeds = Annotated[int, Option(help="Runs to average, each with the next seed.")]


def strength_from(text: str | None) -> float | tuple[float, ...] | None:
    try:
        values = () if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InweaveError(f"--lambda takes a number, or two with a comma between them, not {text!r}") from None
    return values[0] if len(values) == 1 else values or None
