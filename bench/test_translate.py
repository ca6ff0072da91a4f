"""NeighborEdit beside the Levenshtein and autoregressive Transformers, at batch size 1, retrieval included."""

import statistics
from pathlib import Path

import pytest
import torch

from bench.peers import ct2, fairseq
from inweave import Translator
from inweave.decoders.beam import beam_search
from inweave.decoders.editing import edit
from inweave.decoders.placeholders import PlaceholderPolicy
from inweave.models.checkpoint import Biases
from inweave.models.inputs import EMPTY, Example
from inweave.models.loading import load_model
from inweave.models.placement import Placement
from inweave.models.seq2seq import Architecture, Autoregressive, Levenshtein
from inweave.training.settings import PRESETS

MODELS = Path(__file__).parent / "models"
SYSTEMS = {
    "neighbor-edit": {"method": "neighbor-edit"},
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


@pytest.mark.parametrize("name", ["neighbor-edit", "autoregressive", "ctranslate2"])
def test_a_whole_file(measure, placement, option, memory, pairs, tmp_path, name):
    """In batches, from text to text. CTranslate2 runs our autoregressive model, which has the editor's size."""
    pytest.importorskip("rapidfuzz")
    sources, references = zip(*(pairs * 50)[: max(len(pairs), 600)], strict=True)
    about = {"weights": "trained", "sentences": len(sources)} | ({"versus": "neighbor-edit"} if "-" not in name else {})
    if name != "ctranslate2":
        translator = Translator.from_pretrained(memory, device=str(placement.device), **SYSTEMS[name])
        translate = lambda: [result.text for result in translator.translate_many(sources)]  # noqa: E731
    elif option("--peers"):
        model, about["backend"] = load_model(MODELS / "autoregressive"), name
        peer = ct2.translator(model.network, tmp_path)

        def translate():
            tokens = [ct2.tokens(model.vocabulary.encode(source)[1:]) for source in sources]
            results = peer.translate_batch(tokens, max_batch_size=64, beam_size=1, max_decoding_length=200)
            return [model.vocabulary.decode([int(x) for x in r.hypotheses[0] if x.isdigit()]) for r in results]
    else:
        pytest.skip("give --peers")
    chrf = pytest.importorskip("sacrebleu").corpus_chrf(translate(), [references]).score
    assert chrf > 50
    measure(translate, "translate a file", name, rounds=2, warmup=0, chrf=chrf, **about)


class Scripted(PlaceholderPolicy):
    """Computes every decision, then takes a fixed one: ROUNDS rounds of small changes, and one that confirms."""

    round = 0

    def delete(self, states, first):
        (chosen,) = super().delete(states, first).values()
        cut = range(2 + self.round * 12, 8 + self.round * 8) if self.round < ROUNDS else ()
        return {0: [place in cut for place in range(len(chosen))]}

    def open(self, states, first):
        super().open(states, first)
        self.round += 1
        return {0: {len(states[0]) - 2: LENGTH + 2 - len(states[0])}}

    def fill(self, states, gaps):
        return {0: {gap: [100 + self.round] * len(tokens) for gap, tokens in super().fill(states, gaps)[0].items()}}


def base_size(kind):
    torch.manual_seed(0)
    paper = PRESETS["paper"]
    network = kind(Architecture(paper.shape, paper.shape, paper.layers, paper.layers, paper.vocabulary))
    network.randomize()
    return network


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
    paper, stepwise = PRESETS["paper"], name.startswith("autoregressive")
    network = base_size(Autoregressive if stepwise else Levenshtein)
    Placement(placement.device, precision).apply(network)
    source, neighbor = ([0, *torch.randint(4, paper.vocabulary, (LENGTH,)).tolist(), 2] for _ in range(2))
    batch = [Example(source, neighbor if name.startswith("neighbor-edit") else EMPTY)]

    @torch.inference_mode()
    def translate(query):
        if stepwise:
            return beam_search(network, batch, 4 if "beam" in name else 1, length=LENGTH)[0]
        if name.startswith("neighbor-edit"):
            memory.search(query, 1, paper.retriever)
        return edit(Scripted(network, batch, Biases(), 4), batch)[0]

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


def test_base_size_by_ctranslate2(measure, option, tmp_path):
    if not option("--peers"):
        pytest.skip("give --peers")
    peer, source = ct2.translator(base_size(Autoregressive), tmp_path), [ct2.tokens([*range(100, 100 + LENGTH), 2])]
    options = {"beam_size": 1, "min_decoding_length": LENGTH, "max_decoding_length": LENGTH}
    assert len(peer.translate_batch(source, **options)[0].hypotheses[0]) == LENGTH
    about = {"weights": "random", "backend": "ctranslate2", "tokens": LENGTH, "versus": "neighbor-edit"}
    measure(lambda: peer.translate_batch(source, **options), "translate base size", "ctranslate2", **about)


def test_base_size_by_fairseq(measure, option):
    """The same rounds as `Scripted`'s, with no retrieval."""
    job = {"vocabulary": PRESETS["paper"].vocabulary, "length": LENGTH + 2, "kept": [LENGTH - 4, LENGTH]}
    words, taken = fairseq.timed(option("--fairseq"), "rounds", **job)
    assert len(words[0]) == LENGTH + 2
    about = {"weights": "random", "backend": "fairseq", "precision": "float32 and int8", "versus": "neighbor-edit"}
    measure.given(taken, "translate base size", "fairseq", **about)
