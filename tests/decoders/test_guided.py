import io
import json

import pytest
import sentencepiece
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from inweave import InweaveError, Memory, Translator
from inweave.decoders.masks import Masked
from inweave.kernels import use_backend
from inweave.models.codecs import language_token
from inweave.models.hub import Pretrained
from inweave.models.stepwise import ForeignStepper, OwnStepper, Run, Stepwise

SEQ2SEQ = "AutoModelForSeq2SeqLM"
LEGAL = [
    ("Member States shall notify the Commission.", "Die Mitgliedstaaten unterrichten die Kommission."),
    ("This Regulation shall enter into force today.", "Diese Verordnung tritt heute in Kraft."),
    ("The customs authorities shall levy the duty.", "Die Zollbehörden erheben die Einfuhrabgabe."),
]


@pytest.fixture(scope="module")
def models(random_model, memory, t5, tmp_path_factory):
    """Small random ones by kind, each with its folder."""
    folder, data = tmp_path_factory.mktemp("pieces"), io.BytesIO()
    lines = iter([text for pair in memory for text in pair])
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=data, vocab_size=200, minloglevel=2)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=data.getvalue())
    names = ["</s>", "<unk>", *map(pieces.id_to_piece, range(199, 2, -1)), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(names)}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"source_lang": "en", "target_lang": "de"}))
    for side in ("source", "target"):
        (folder / f"{side}.spm").write_bytes(data.getvalue())
    sizes = {
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in (("layers", 2), ("ffn_dim", 48), ("attention_heads", 2))
    }
    sizes |= {"d_model": 32, "vocab_size": 200, "pad_token_id": 199, "decoder_start_token_id": 199, "eos_token_id": 0}
    sizes |= {"activation_function": "swish", "scale_embedding": True, "max_position_embeddings": 128}
    gated = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3, "feed_forward_proj": "gated-gelu"}
    gated |= {"tie_word_embeddings": False, "decoder_start_token_id": 0, "relative_attention_max_distance": 20}
    files = [Pretrained(t5).find(name) for name in ("tokenizer.json", "tokenizer_config.json")]
    return {
        "marian": random_model(SEQ2SEQ, "marian", list(folder.iterdir()), **sizes, forced_eos_token_id=None),
        "t5": random_model(SEQ2SEQ, "t5", files, **gated),
        "umt5": random_model(SEQ2SEQ, "umt5", files, **gated, vocab_size=32128),
    }


@pytest.mark.parametrize(
    ("kind", "backend"), [("marian", "cpu"), ("t5", "cpu"), ("t5", "reference"), ("t5", "triton"), ("umt5", "cpu")]
)
@torch.no_grad()
def test_logits_equal_transformers(models, kind, backend):
    theirs, folder = models[kind]
    stepper, _ = Stepwise.load(folder, "en", "de", "auto" if backend == "triton" else "cpu", "float32")
    assert isinstance(stepper, ForeignStepper if kind == "umt5" else OwnStepper)
    sources, target = [list(range(3, 9 if backend == "triton" else 40)), [9, 8, 7]], [1, 50, 60, 70, 80]
    expected = [theirs(torch.tensor([x]), decoder_input_ids=torch.tensor([target])).logits[0] for x in sources]
    with use_backend(backend):
        stepper.encode(sources, 8)
        first = stepper.states([Run(0, 0, [*target[:2], 3, 3]), Run(1, 0, target[:1])])
        second = stepper.states([Run(1, 1, target[1:]), Run(0, 2, target[2:])])
        logits = stepper.logits(torch.cat([first[:2], second[4:], first[4:], second[:4]]))
    torch.testing.assert_close(logits.cpu(), torch.cat(expected), atol=5e-4, rtol=0)


@pytest.mark.parametrize("kind", ["t5-small", "marian", "umt5"])
def test_with_no_bonus_it_is_the_models_own_greedy_output(t5, models, memory, kind):
    name, texts = t5 if kind == "t5-small" else models[kind][1], ["The folder could not be saved.", "Open the file"]
    theirs, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    ours = Translator.from_pretrained(
        memory, method="guided", model=name, guidance=0, repair=False, precision="float32"
    )
    for text, result in zip(texts, ours.translate_many(texts), strict=True):
        prompt = tokenizer(("" if kind == "marian" else "translate English to German: ") + text, return_tensors="pt")
        options = {"suppress_tokens": [199]} if kind == "marian" else {}
        ids = theirs.generate(**prompt, max_new_tokens=3 * prompt.input_ids.shape[1] + 20, num_beams=1, **options)
        assert (
            result.text.split()
            == tokenizer.decode(ids[0], skip_special_tokens=True, clean_up_tokenization_spaces=False).split()
        )


@pytest.mark.parametrize("kind", ["t5-small", "marian", "umt5"])
def test_drafts_and_batches_change_only_the_number_of_passes(t5, models, memory, pairs, kind):
    options = {"method": "guided", "model": t5 if kind == "t5-small" else models[kind][1], "precision": "float32"}
    sources = [source for source, _ in pairs[: 12 if kind == "t5-small" else 3]]
    stepped = list(
        Translator.from_pretrained(memory, drafting=False, neighbors=2, **options).translate_many(sources, 1)
    )
    drafted = list(Translator.from_pretrained(memory, neighbors=2, **options).translate_many(sources, 5))
    assert [x.text for x in drafted] == [x.text for x in stepped]
    assert sum(x.passes for x in drafted) < sum(x.passes for x in stepped) / (2 if kind == "t5-small" else 1)


def test_guidance_beats_the_model_alone_and_copying(t5, memory, pairs):
    from sacrebleu import corpus_bleu

    sources, references = zip(*pairs, strict=True)
    systems = {"method": "guided"}, {"method": "guided", "guidance": 0}, {"method": "copy"}
    results = (Translator.from_pretrained(memory, **system).translate_many(sources) for system in systems)
    guided, *others = (corpus_bleu([x.text for x in own], [references]).score for own in results)
    assert guided > max(others) + 5


@pytest.mark.parametrize(
    "kept", [["{user}", "%1$s", "{{total}}"], ["Łódź", "日本語", "~"], ["<b>", "</b>", "--dry-run"], ["☃", "\\", "²"]]
)
def test_what_the_vocabulary_lacks_survives(t5, kept):
    text = "Please send {} the file {} and the folder {} today.".format(*kept)
    written = Translator.from_pretrained(method="guided").translate(text).text
    assert all(written.count(piece) == 1 for piece in kept) and "Datei" in written


@given(st.lists(st.sampled_from(["a", " b", "%s", " {n}", "<i>", "</i>", "☃", " Z1", "é", " 7", "."]), min_size=1))
def test_stand_ins_give_the_text_back(pieces):
    text = "".join(pieces).strip()
    mask = Masked(text, str.isascii)
    assert mask.restored(mask.text) == (text, []) and mask.text.isascii()


def test_auto_edits_only_close_matches_on_the_editors_subject(t5, memory):
    texts = ["The file could not be opened.", "The file could not be saved.", "Zebras graze quietly at dawn"]
    assert [x.kind for x in Translator.from_pretrained(memory).translate_many(texts)] == ["exact", "edited", "machine"]
    legal = Translator.from_pretrained(Memory.build(LEGAL)).translate("Member States shall notify the Council.")
    assert (legal.kind, legal.text) == ("machine", "Die Mitgliedstaaten unterrichten den Rat.")
    french = Memory.build([("Open the file", "Ouvrir le fichier")], "en", "fr")
    assert Translator.from_pretrained(french).translate("Close the file").text == "Fermer le fichier"


def test_a_model_for_another_pair_is_refused(t5, models, tiny_gpt2):
    for model, message in (
        (t5, "en to fr, en to ro, not en to es"),
        (models["marian"][1], "en to de, not en to es"),
        (tiny_gpt2, "not an encoder-decoder"),
    ):
        with pytest.raises(InweaveError, match=message):
            Translator.from_pretrained(Memory.build([], "en", "es"), model=model)


def test_language_tokens():
    tokens = ["</s>", "eng_Latn", "deu_Latn", ">>pt<<", ">>pt_BR<<", "__fr__"]
    assert [language_token(tokens, x) for x in ("de", "pt", "pt-br", "fr-ca", "ja")] == [*tokens[2:], None]


@pytest.mark.parametrize(
    ("stored", "target", "old", "new", "wanted"),
    [
        ("The patient must eat.", "Der Patient muss essen.", "must", "must not", "nicht"),
        ("The patient must not eat.", "Der Patient darf nicht essen.", " not", "", "muss"),
        ("Turn the knob to the right.", "Drehen Sie den Knopf nach rechts.", "right", "left", "links"),
        ("The buyer pays the costs.", "Die Kosten trägt der Käufer.", "buyer", "seller", "Verkäufer"),
        ("Delete the selected files.", "Die ausgewählten Dateien löschen.", "files", "files and folders", "Ordner"),
    ],
)
def test_the_bonus_yields_where_the_meaning_differs(t5, stored, target, old, new, wanted):
    translator = Translator.from_pretrained(Memory.build([(stored, target)]), method="guided")
    assert wanted in translator.translate(stored.replace(old, new)).text


def test_a_draft_lends_its_wording_but_not_its_mistakes(t5):
    translator, text = Translator.from_pretrained(method="guided"), "The file could not be saved."
    assert "abgespeichert" not in translator.translate(text).text
    assert "abgespeichert" in translator.translate(text, "Die Datei konnte nicht abgespeichert werden.").text
    assert "gespeichert" in translator.translate(text, "Die Datei konnte nicht geöffnet werden.").text


def test_no_sentence_is_dropped(t5):
    text = "Could not find Metalink data in HTTP response. Downloading file using HTTP GET."
    assert "GET" in Translator.from_pretrained(method="guided", tgt="fr").translate(text).text


def test_without_the_pretrained_model_the_editor_stands_in(memory, monkeypatch, tmp_path):
    monkeypatch.setattr("inweave.decoders.systems.default_model", lambda *_: tmp_path)
    with pytest.warns(UserWarning, match="editor translates distant matches too"):
        assert "distant match" in Translator.from_pretrained(memory).translate("Zebras graze in the valley").flags


def test_a_mnemonic_stays_and_shared_punctuation_is_no_match(t5):
    translator = Translator.from_pretrained(Memory.build([("_Change...", "Ä_ndern...")]), method="guided")
    assert translator.translate("_Settings...").text.startswith("Ein_stellungen")
