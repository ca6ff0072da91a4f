"""The README beside a trained model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from inweave.files import atomic_write
from inweave.models.checkpoint import TranslationModel
from inweave.training.tuning import Score

_METHODS = {"levenshtein": "--method levenshtein --editor", "autoregressive": "--method autoregressive --model"}


def write_card(
    folder: Path, model: TranslationModel, pairs: int, progress: dict[str, Any], score: Score, command: str | None
) -> None:
    a = model.network.architecture
    parameters = sum(weight.numel() for weight in model.network.parameters())
    biases = ", ".join(f"{name} {value:g}" for name, value in asdict(model.biases).items() if value) or "none"
    lines = [
        f"# {model.src} to {model.tgt}, {model.recipe} recipe",
        "",
        f"    inweave translate TEXT --memory MEMORY {_METHODS.get(model.recipe, '--editor')} THIS_FOLDER",
        "",
        f"- **Size**: {parameters / 1e6:.1f}M parameters; width {a.decoder.width}, "
        f"{a.encoder_layers} + {a.decoder_layers} layers, {a.vocabulary:,} subwords.",
        f"- **Data**: {pairs:,} pairs. Their terms apply to the model, which can reproduce parts of them.",
        f"- **Budget**: {progress['step']:,} steps, {progress['tokens']:,} target tokens. "
        f"The weights are from step {progress['best_step']:,}, the best on dev.",
        f"- **Decoding biases**, tuned on dev: {biases}.",
        f"- **On that same dev set**, before repairs: BLEU {score.bleu:.1f}, chrF {score.chrf:.1f}, "
        f"{score.iterations:.2f} iterations a sentence.",
        f"- **Limits**: sentences of at most {a.max_length - 2} subwords, in the domain of the data. "
        "Outputs are drafts to review.",
    ]
    if command:
        lines += ["", "Trained with:", "", "    " + " ".join(command.splitlines())]
    with atomic_write(folder / "README.md") as file:
        file.write("\n".join([*lines, ""]).encode(errors="replace"))
