"""NeighborEdit beside the Levenshtein and autoregressive Transformers, at batch size 1, retrieval included."""

import statistics
from pathlib import Path

import pytest
import torch

from inweave import Translator
from inweave.decoders.beam import beam_search
from inweave.decoders.editing import edit
from inweave.decoders.placeholders import PlaceholderPolicy
from inweave.models.checkpoint import Biases
from inweave.models.inputs import EMPTY, Example
from inweave.models.placement import Placement
from inweave.models.seq2seq import Architecture, Autoregressive, Levenshtein
from inweave.training.settings import PRESETS

MODELS = Path(__file__).parent / "models"
SYSTEMS = {
    "neighbor-edit": {},
    "neighbor-edit paper": {"editor": MODELS / "paper"},
    "levenshtein": {"editor": MODELS / "levenshtein"},
    "autoregressive": {"model": MODELS / "autoregressive"},
    "autoregressive beam 4": {"model": MODELS / "autoregressive", "beam": 4},
}
SENTENCES, LENGTH, ROUNDS = 200, 24, 2


@pytest.mark.parametrize("name", [*SYSTEMS, *(f"{name} reference" for name in list(SYSTEMS)[1:4])])
def test_trained(measure, placement, memory, pairs, name, precision):
    """Text in, text out, with models of one size and budget. Repairs are off, so that a model always runs."""
    pytest.importorskip("rapidfuzz")
    sacrebleu = pytest.importorskip("sacrebleu")
    translator = Translator.from_pretrained(
        memory,
        device=str(placement.device),
        precision=precision,
        repair=False,
        **SYSTEMS[name.removesuffix(" reference")],
    )
    sources, references = zip(*(pairs * 10)[:SENTENCES], strict=True)
    texts = [translator.translate(source).text for source in sources]
    chrf = sacrebleu.corpus_chrf(texts, [references]).score
    assert chrf > 20
    results = measure(
        translator.translate,
        "translate trained",
        name,
        inputs=sources,
        warmup=0 if "reference" in name else len(sources),
        weights="trained",
        precision=precision,
    )
    means = {
        key: statistics.fmean(getattr(x, field) for x in results)
        for key, field in [("tokens", "tokens"), ("rounds", "iterations"), ("passes", "passes")]
    }
    measure.note(bleu=sacrebleu.corpus_bleu(texts, [references]).score, chrf=chrf, **means)


class Scripted(PlaceholderPolicy):
    """Computes every decision, then takes a fixed one: ROUNDS rounds of small changes, and one that confirms."""

    round = 0

    def delete(self, state, rows, first):
        chosen = super().delete(state, rows, first).fill_(False)
        if self.round < ROUNDS:
            chosen[:, 2 + self.round * 12 : 8 + self.round * 8] = True
        return chosen

    def counts(self, state, rows, first):
        chosen = super().counts(state, rows, first).zero_()
        chosen[:, -1] = LENGTH + 2 - state.shape[1]
        self.round += 1
        return chosen


@pytest.mark.parametrize(
    "name",
    [
        "neighbor-edit",
        "levenshtein",
        "autoregressive",
        "autoregressive beam 4",
        "neighbor-edit reference",
        "autoregressive reference",
    ],
)
def test_base_size(measure, placement, memory, pairs, name, precision):
    """Transformer base with random weights, LENGTH tokens in and out. The editors run the same number of rounds."""
    paper = PRESETS["paper"]
    stepwise = name.startswith("autoregressive")
    torch.manual_seed(0)
    network = (Autoregressive if stepwise else Levenshtein)(
        Architecture(paper.shape, paper.shape, paper.layers, paper.layers, paper.vocabulary)
    )
    network.randomize()
    Placement(placement.device, precision).apply(network)
    source, neighbor = ([0, *torch.randint(4, paper.vocabulary, (LENGTH,)).tolist(), 2] for _ in range(2))
    batch = [Example(source, neighbor if name.startswith("neighbor-edit") else EMPTY)]

    @torch.inference_mode()
    def translate(query):
        if stepwise:
            return beam_search(network, batch, 4 if "beam" in name else 1, length=LENGTH)[0]
        if name.startswith("neighbor-edit"):
            memory.search(query, 1, paper.retriever)
        return edit(Scripted(network, batch, Biases(), 4), batch, network.device)[0]

    result = translate(pairs[0][0])
    assert len(result.tokens) == LENGTH + 2 and result.iterations == (LENGTH + 1 if stepwise else ROUNDS)
    about = {
        "weights": "random",
        "precision": precision,
        "tokens": LENGTH,
        "rounds": result.iterations,
        "passes": result.passes,
    }
    measure(translate, "translate base size", name, inputs=[text for text, _ in (pairs * 2)[:20]], statistic="median")
    measure.note(**about)
