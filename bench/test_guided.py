"""Guided decoding with t5-small at batch size 1, on the sentences whose match has similarity 0.6 and up."""

import statistics

import pytest

from bench.peers import ct2
from inweave import InweaveError, Translator
from inweave.decoders import literals

T5, SENTENCES = "google-t5/t5-small", 150


@pytest.fixture(scope="module")
def close(memory, pairs):
    """Without those that need no model, since only a literal differs."""
    pytest.importorskip("rapidfuzz")
    found = ((pair, memory.search(pair[0], 3)) for pair in pairs)
    return [
        pair
        for pair, matches in found
        if matches and matches[0].score >= 0.6 and not any(literals.substitute(pair[0], *x[:2]) for x in matches)
    ][:SENTENCES]


@pytest.mark.parametrize("name", ["guided", "step by step", "model alone"])
def test_ours(measure, placement, memory, close, name):
    """The second has the same bonus and no drafts. The last has no memory."""
    options = {"method": "guided", "model": T5, "drafting": name == "guided", "device": str(placement.device)}
    try:
        translator = Translator.from_pretrained(None if name == "model alone" else memory, **options)
    except InweaveError as error:
        pytest.skip(str(error))
    sources = [source for source, _ in close]
    assert all(result.text for result in map(translator.translate, sources))
    about = {"model": T5, "weights": "trained", **({} if name == "guided" else {"versus": "guided"})}
    results = measure(translator.translate, "translate guided", name, inputs=sources, warmup=0, **about)
    measure.note(**{key: statistics.fmean(getattr(x, key) for x in results) for key in ("tokens", "passes")})


def test_ctranslate2(measure, option, close, tmp_path):
    if not option("--peers"):
        pytest.skip("give --peers")
    translator = ct2.pretrained(T5, "Translator", tmp_path)
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_pretrained(T5)

    def translate(source):
        tokens = tokenizer.encode(f"translate English to German: {source}").tokens
        return translator.translate_batch([tokens], beam_size=1, max_decoding_length=3 * len(tokens))[0].hypotheses[0]

    assert "Datei" in "".join(translate("The file could not be saved."))
    about = {"model": T5, "precision": "int8", "backend": "ctranslate2", "versus": "guided"}
    results = measure(translate, "translate guided", "ctranslate2", inputs=[source for source, _ in close], **about)
    measure.note(tokens=statistics.fmean(map(len, results)))
