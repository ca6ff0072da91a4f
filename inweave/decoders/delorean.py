"""DELOREAN (Qin et al. 2020), with the settings of its authors' abductive script."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from inweave.decoders.baseline import Baseline, Outcome, Tick, stopped_early
from inweave.decoders.options import Options
from inweave.decoders.soft import future_loss, soft, unroll, vectors
from inweave.errors import InweaveError, require
from inweave.models.causal import CausalLM
from inweave.models.language import LanguageModel

RANKER = "google-bert/bert-base-cased"
PASSES, BACKWARD_STEPS = 20, 20
LENGTH, WRITTEN = 15, 30  # tokens that gradients reach; tokens of a candidate
STEP_SIZE, LM_SHARE = 0.0003, 0.88


def backward(model: CausalLM, logits: Tensor, future: list[int], steps: int = BACKWARD_STEPS) -> Tensor:
    """Move the logits by normalized gradient steps so that the future, read after them alone, is likelier."""
    for _ in range(steps):
        with torch.enable_grad():
            moving = logits.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(future_loss(model, soft(model, moving, 1), future).sum(), moving)
        logits = logits - STEP_SIZE * logits.norm() * gradient / (gradient.norm() + 1e-15)
    return logits


def forward(model: CausalLM, context: Tensor, logits: Tensor) -> Tensor:
    """Write on from the context, mixing the moved logits into the first steps."""

    def mix(step: int, own: Tensor) -> Tensor:
        return LM_SHARE * own + (1 - LM_SHARE) * logits[:, step] if step < LENGTH else own

    return unroll(model, context, WRITTEN, mix, lambda row: soft(model, row, 0.1))


def first_sentence(text: str) -> str:
    """The authors' rule: a mark counts from the eleventh character on."""
    for mark in ".!?":
        if text.find(mark) >= 10:
            return text[: text.find(mark) + 1]
    ends = [found.end() for found in re.finditer(r"\.", text)][:2]
    return text[: ends[-1]] if ends else text


def is_repetitive(text: str) -> bool:
    pieces = {text[i : i + size] for size in range(5, len(text) // 4) for i in range(len(text) - size + 1)}
    return any(piece == piece.strip() and text.count(piece) >= 4 for piece in pieces)


class NextSentence:
    """The authors' ranker: BERT's is-next logits for the two ways to split a story."""

    def __init__(self, name: str | Path, device: torch.device) -> None:
        transformers = require("transformers", "baselines")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._bert = transformers.BertForNextSentencePrediction.from_pretrained(name).to(device)
        except (OSError, ValueError) as error:
            raise InweaveError(f"cannot load DELOREAN's ranker {name}: {str(error).splitlines()[0]}") from None

    def __call__(self, left: str, middle: str, right: str) -> float:
        firsts, seconds = [left, f"{left} {middle}"], [f"{middle} {right}", right]
        pairs = self._tokenizer(firsts, seconds, padding=True, truncation=True, return_tensors="pt")
        return float(self._bert(**pairs.to(self._bert.device)).logits[:, 0].sum())


class Delorean(Baseline):
    ROOM = WRITTEN + 2

    def __init__(self, language: LanguageModel, coherence: Callable[[str, str, str], float]) -> None:
        super().__init__(language)
        self._coherence = coherence

    @torch.no_grad()
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome:
        """The method is deterministic: the seed has no effect."""
        model, end, iterations = self.model, [self.model.size.end_of_text], options.iterations or PASSES
        before, after = self.encode(left), self.encode(right)
        context = vectors(model, end + after + end + before)
        logits = unroll(model, context, LENGTH, lambda _, own: own, lambda row: soft(model, row, 0.01))
        candidates = set()
        tick()
        for _ in range(iterations):
            rows = forward(model, context, backward(model, logits, after + end))
            logits, tokens = rows[:, :LENGTH], rows[0].argmax(1).tolist() + end
            candidates.add(self.tokenizer.decode(tokens[: tokens.index(end[0])]).replace("\n", " "))
            tick()
        middles = [first_sentence(text.strip()) for text in sorted(candidates)]
        best = max(middles, key=lambda middle: -2.0 if is_repetitive(middle) else self._coherence(left, middle, right))
        return Outcome(best.replace('"', "'"), iterations, stopped_early(iterations, PASSES))
