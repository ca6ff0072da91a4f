import json

import numpy as np
import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu

from inweave import InweaveError
from inweave.decoders.overlap import overlap, repetition
from inweave.eval import scorers
from inweave.eval.infilling import score_systems
from inweave.formats.stories import read_stories

REFERENCES = [["He lost his keys in the park.", "The keys fell out.", "The keys fell out."], ["She baked a cake."]]
TEXTS = ["He lost his keys in a car.", "She made a cake."]


@pytest.fixture
def no_bert(monkeypatch):
    def absent(*args, **options):
        raise InweaveError("not wanted here")

    monkeypatch.setattr(scorers, "bertscore", absent)


def test_repetition_and_overlap():
    assert repetition("The car and the CAR and the bus") == pytest.approx(100 * 2 / 6)
    assert overlap("He ran home, fast.", "Then he ran home.", "So fast. Wow") == 25
    assert repetition("Hi") == overlap("", "a b c", "") == 0


def test_bleu_from_counts_equals_the_librarys():
    expected = Bleu(4).compute_score(dict(enumerate(REFERENCES)), {i: [x] for i, x in enumerate(TEXTS)}, verbose=0)[0][
        3
    ]
    assert scorers.bleu4(scorers.bleu_counts([TEXTS], REFERENCES)[0].sum(0)) == pytest.approx(100 * expected)


def test_bertscore_follows_the_protocol():
    """Layer 8, IDF over all reference rows, no rescaling, and the mean over references."""
    from transformers import AutoModel, AutoTokenizer

    try:
        scores = {
            t: scorers.bertscore([TEXTS, ["", ""]], REFERENCES, torch.device("cpu"), t)
            for t in (torch.float32, torch.bfloat16)
        }
    except InweaveError as error:
        pytest.skip(str(error))
    tokenizer, bert = AutoTokenizer.from_pretrained(scorers.BERT), AutoModel.from_pretrained(scorers.BERT)
    rows = [set(tokenizer.encode(text)) for own in REFERENCES for text in own]

    @torch.no_grad()
    def encode(text):
        ids = tokenizer.encode(text)
        idf = torch.tensor([(len(rows) + 1) / (sum(i in row for row in rows) + 1) for i in ids]).log()
        states = bert(torch.tensor([ids]), output_hidden_states=True).hidden_states[8][0]
        return torch.nn.functional.normalize(states), idf / idf.sum()

    def f1(text, reference):
        (a, a_weights), (b, b_weights) = encode(text), encode(reference)
        precision, recall = (a @ b.T).amax(1) @ a_weights, (a @ b.T).amax(0) @ b_weights
        return float(200 * precision * recall / (precision + recall))

    expected = [[np.mean([f1(text, x) for x in own]) for text, own in zip(TEXTS, REFERENCES, strict=True)], [0, 0]]
    np.testing.assert_allclose(scores[torch.float32], expected, atol=1e-3)
    np.testing.assert_allclose(scores[torch.bfloat16], expected, atol=0.3)


def test_copying_scores_as_an_independent_trial_found(data, no_bert):
    """That trial used 281 of these stories, so only the neighborhood can agree."""
    records = score_systems(read_stories(data / "art/dev.jsonl")[:600], {})
    left, right = records["copy left"], records["copy right"]
    assert (left["rouge_l"], right["rouge_l"]) == pytest.approx((29.5, 21.9), abs=1.5)
    assert (left["cider"], right["cider"]) == pytest.approx((46.3, 26.9), abs=6) and left["op"] > 99
    assert all(low < left[metric] < high for metric, (low, high) in left["intervals"].items() if metric != "op")


def test_seeds_are_averaged(examples, no_bert):
    stories = read_stories(examples / "stories.jsonl")
    perfect, blank = [story.references[0] for story in stories], [""] * len(stories)
    records = score_systems(stories, {"perfect": [perfect], "half": [perfect, blank]})
    assert (records["perfect"]["bleu4"], records["perfect"]["cider"]) == pytest.approx((100, 1000))
    assert (records["half"]["rouge_l"], records["half"]["seeds"]) == (50, 2)


def test_rows_are_grouped_and_odd_hypotheses_stay_aligned(cli, tmp_path, no_bert):
    rows = [("a", "One ran."), ("a", "One ran off."), ("b", "Two sat down."), ("c", "Three."), ("d", "Four.")]
    texts = ["ignored", "One ran.", "Two\nsat down.", "", "word " * 600]
    (tmp_path / "in").write_text(
        "".join(json.dumps({"obs1": x, "obs2": "z", "hyp1": y, "label": 1}) + "\n" for x, y in rows)
    )
    (tmp_path / "out").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    status, output, messages = cli(
        "eval", "infill", "--input", tmp_path / "in", "--hypotheses", tmp_path / "out", "--json"
    )
    record = json.loads(output)
    assert (status, record["stories"], record["rouge_l"], record["bertscore"]) == (0, 4, 50, None)
    assert (
        "bertscore is left out" in messages and "pycocoevalcap" in record["signature"] and "op" in record["copy_left"]
    )


def test_what_cannot_be_computed_is_null_with_a_reason(examples, no_bert, monkeypatch):
    import nltk

    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.setattr(
        nltk.corpus, "wordnet", nltk.corpus.LazyCorpusLoader("wordnet", nltk.corpus.WordNetCorpusReader)
    )
    messages = []
    record = score_systems(
        read_stories(examples / "stories.jsonl")[:1], {"x": [["She grew."]]}, report=messages.append
    )["x"]
    assert record["cider"] is record["meteor"] is None and record["rouge_l"] > 0
    assert "at least two" in messages[0] and "WordNet is not installed" in messages[2]


def test_generating_and_scoring_equals_scoring_the_output(cli, gpt2, examples, tmp_path, no_bert):
    stories, options = ("--input", examples / "stories.jsonl"), ("--model", gpt2, "--seed", 2)
    cli("infill", *stories, *options, "--output", tmp_path / "out")
    given, made = (
        json.loads(cli("eval", "infill", *stories, *x, "--json")[1])
        for x in (("--hypotheses", tmp_path / "out"), options)
    )
    assert given["rouge_l"] == made["rouge_l"] > 0 and given["rp"] == made["rp"]


def test_meteor_follows_its_formula():
    """Two of three words match, one through its stem, in one chunk."""
    try:
        score = scorers.meteor([["The dogs barked"]], [["the dog slept", "unrelated"]])
    except InweaveError as error:
        pytest.skip(str(error))
    assert score[0, 0] == pytest.approx(100 * 2 / 3 * (1 - 0.5 * 0.5**3), abs=0.01)
