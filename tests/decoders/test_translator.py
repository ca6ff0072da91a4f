import random
import re
from pathlib import Path

import pytest
import torch

from inweave import InweaveError, Memory, Translator
from inweave.decoders.decode import decode
from inweave.decoders.editing import edit
from inweave.decoders.examples import make_example
from inweave.decoders.spans import SpanPolicy
from inweave.kernels import use_backend
from inweave.models.checkpoint import Biases
from inweave.models.loading import load_model
from inweave.training.span_loss import insertion

MODELS = Path(__file__).parents[2] / "bench/models"
FRENCH = Memory.build([("a", "b")], "en", "fr")
SYSTEMS = {
    "improved": {"method": "neighbor-edit"},
    "paper": {"editor": MODELS / "paper"},
    "levenshtein": {"editor": MODELS / "levenshtein"},
    "autoregressive": {"model": MODELS / "autoregressive"},
    "beam": {"model": MODELS / "autoregressive", "beam": 3},
    "neighbors": {"method": "neighbor-edit", "neighbors": 3},
    "guided": {"method": "guided", "model": MODELS / "autoregressive"},
}


@pytest.fixture(scope="module")
def translator(memory):
    return Translator.from_pretrained(memory=memory, method="neighbor-edit")


def test_editing_beats_copying(translator, memory, pairs):
    from sacrebleu import corpus_bleu

    sources, references = zip(*pairs, strict=True)
    systems = translator, Translator.from_pretrained(memory, method="copy")
    edited, copied = (corpus_bleu([x.text for x in t.translate_many(sources)], [references]).score for t in systems)
    assert edited > copied + 10


@pytest.mark.parametrize("system", SYSTEMS)
def test_batches_reuse_and_back_ends_change_nothing(memory, pairs, system):
    translator = Translator.from_pretrained(memory, precision="float32", **SYSTEMS[system])
    sources = ["Open", " ".join(source for source, _ in pairs[:4]), *(source for source, _ in pairs[:6]), "Open"]
    with use_backend("reference"):
        expected = [(x.text, x.iterations, x.flags) for x in map(translator.translate, sources)]
    assert "Datei" in expected[2][0] and expected[0] == expected[-1]
    for batch_size in (1, 3, 8):
        assert [(x.text, x.iterations, x.flags) for x in translator.translate_many(sources, batch_size)] == expected


@torch.no_grad()
def test_writing_step_by_step_has_the_probability_that_training_computes(memory):
    model = load_model("bundled")
    network, text = (model.network.eval(), "If this option is disabled, hidden folders are shown in the new window.")
    example = make_example(model, memory, text, memory.search(text))
    (result,) = edit(SpanPolicy(network, [example], Biases()), [example], max_rounds=0)
    (round,) = result.rounds
    kept = [token for token, gone in zip(round.before, round.deleted, strict=True) if not gone]
    _, written = insertion(network, network.encode([example]), torch.tensor([kept]), torch.tensor([round.after]))
    assert (written.tokens == 2).sum() >= 2  # several gaps, written side by side
    assert -written.log_probabilities(network).sum() == pytest.approx(result.doubt.surprise, abs=1e-3)


def test_an_exact_match_is_returned_as_stored():
    stored = "Zwei  Leerzeichen ☃ 7 7"
    result = Translator.from_pretrained(Memory.build([("Two spaces", stored)])).translate("  Two spaces\t")
    assert (result.text, result.iterations, result.flags, result.neighbor.similarity) == (f"  {stored}\t", 0, [], 1)


def test_no_break_spaces_and_decomposed_letters_change_nothing(translator):
    clean = "The café file could not be saved."
    assert translator.translate("The cafe\u0301 file\xa0could not be saved.").text == translator.translate(clean).text


def test_a_changed_number_reaches_the_output(data):
    memory, rng = Memory.load(data / "l10n/dev.en-de.tsv"), random.Random(0)
    cases = []
    for source, _ in memory:
        if found := list(re.finditer(r"(?<![\w%$.])\d+\b", source)):
            old, new = rng.choice(found), str(rng.randrange(3000, 9000))
            cases.append((source[: old.start()] + new + source[old.end() :], new))
    results = Translator.from_pretrained(memory).translate_many(source for source, _ in cases)
    right = [new in result.text for result, (_, new) in zip(results, cases, strict=True)]
    assert len(right) > 80 and sum(right) >= 0.95 * len(right)


@pytest.mark.parametrize("method", ["neighbor-edit", "guided"])
@pytest.mark.parametrize(
    ("pair", "text", "wanted", "unwanted"),
    [
        (("Take 20 mg daily.", "Nehmen Sie täglich 20 mg."), "Take 250 mg daily.", "250", "20"),
        (("Take 20 mg daily.", "Nehmen Sie täglich 20 mg."), "Please take 250 mg every day.", "250", "20"),
        (
            ("Hi {name}, you owe money", "Hallo {name}, Sie schulden Geld"),
            "Hi {user}, you owe a file",
            "{user}",
            "{name}",
        ),
        (("The ☃ file is open", "Die Datei ☃ ist offen"), "The ☃ file is closed", "☃", "\ufffd"),
        (("The file is open", "Die Datei ist offen"), "The ☃ file is open", "☃", "\ufffd"),
    ],
)
def test_literals_are_the_inputs(t5, method, pair, text, wanted, unwanted):
    written = Translator.from_pretrained(Memory.build([pair]), method=method).translate(text).text
    assert wanted in written and unwanted not in written


def test_a_draft_is_what_gets_edited(translator):
    result = translator.translate("The file could not be saved.", draft="Die Datei konnte nicht nicht Banane werden.")
    assert (
        "".join(text for kind, text in result.trace[0] if kind != "insert")
        == " Die Datei konnte nicht nicht Banane werden."
    )
    assert "".join(text for kind, text in result.trace[-1] if kind != "delete").strip() == result.text
    assert "gespeichert" in result.text and "Banane" not in result.text


def test_with_no_hit_decoding_starts_from_nothing(translator):
    result = Translator.from_pretrained(Memory.build([]), method="neighbor-edit").translate("Open the file")
    assert result.neighbor is None and "no match" in result.flags and "Datei" in result.text
    assert "distant match" in translator.translate("Zebras graze in the quiet valley at dawn").flags


def test_a_model_that_deletes_everything_is_flagged(memory):
    translator = Translator.from_pretrained(memory, editor=MODELS / "paper")
    translator.model.biases = Biases(keep=-1e3, keep_later=-1e3, insert=-1e3, insert_later=-1e3)
    result = translator.translate("The file could not be saved.")
    assert (result.text, result.flags) == ("", ["blank"])


@pytest.mark.parametrize("name", ["bundled", MODELS / "paper"])
def test_a_model_that_never_stops_inserting_is_capped(memory, name):
    model, text = load_model(name), "The file could not be saved. " * 8
    model.network.eval()
    model.biases = Biases(keep=1e3, insert=1e3, extend=1e3)
    if model.recipe == "paper":
        model.network.insert.bias = torch.nn.Parameter(torch.arange(256) * 1e3)
    example = make_example(model, memory, text, memory.search(text))._replace(start=model.vocabulary.encode(text))
    (result,) = decode(model, [example], max_rounds=1)
    assert "length limit" in result.flags and len(result.tokens) <= 512


def test_overlong_text_is_refused_and_an_overlong_match_flagged(translator):
    with pytest.raises(InweaveError, match="input 2: the text has 600 tokens"):
        translator.translate_many(["Open", " ".join(["file"] * 600)])
    long = Translator.from_pretrained(Memory.build([("Open the file now", "Datei " * 600)]), method="neighbor-edit")
    assert "match too long" in long.translate("Open the file").flags


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"memory": FRENCH, "method": "neighbor-edit"}, "translates en to de, but the memory is en to fr"),
        ({"memory": FRENCH, "tgt": "de"}, "is from en to fr, not from en to de"),
        ({"method": "levenshtein"}, "needs --editor"),
        ({"editor": MODELS / "autoregressive"}, "not a model for --editor"),
        ({"editor": "nowhere"}, "cannot load the model nowhere"),
        ({"retriever": "bm25"}, "unknown retriever"),
        ({"precision": "float16", "device": "cpu"}, "not available on cpu"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(InweaveError, match=message):
        Translator.from_pretrained(**arguments)


def test_lines_columns_and_wrapping_stay(translator):
    text = (
        "The file could not be saved.\n\n  --force\tThe folder could not be opened, and the file\ncould not be found.\n"
    )
    written = translator.translate(text).text
    assert written.startswith("Die Datei konnte nicht gespeichert werden.\n\n  --force\tDer Ordner")
    assert written.count("\n") in (4, 5) and written.endswith(".\n")


def test_a_long_paragraph_goes_by_sentences(translator):
    one = translator.translate("The file could not be saved.").text
    assert translator.translate("The file could not be saved. " * 200).text == f"{one} " * 200
