import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, GPT2LMHeadModel

from inweave import Infiller, InweaveError
from inweave.decoders.options import Options
from inweave.decoders.r2t import StoryWriter
from inweave.decoders.sentences import first_boundary, sentence_ends, split_sentences
from inweave.formats.stories import read_stories
from inweave.kernels import use_backend
from inweave.models.language import LanguageModel

A, B = (("Tom left his umbrella.", "He was soaked."), ("The kitten climbed to the top of the oak tree.", "Help came."))


@pytest.fixture(scope="module")
def tiny(tiny_gpt2):
    return Infiller.from_pretrained(tiny_gpt2, "r2t", precision="float32", tries=2)


@pytest.fixture(scope="module")
def real(gpt2):
    return Infiller.from_pretrained(gpt2, "r2t", precision="float32")


def test_sentences():
    assert split_sentences("Dr. Lind paid $4.50. Then she left.") == ["Dr. Lind paid $4.50.", "Then she left."]
    assert len(split_sentences("It was 5 p.m. He ran. J. Smith did not.")) == 3
    assert split_sentences("雨だ。「本当？」と聞いた。Yes. 好！") == [
        "雨だ。",
        "「本当？」",
        "と聞いた。",
        "Yes.",
        "好！",
    ]
    assert first_boundary("雨だ。", complete=False) is None and first_boundary("雨だ。傘", complete=False) == 3


PIECES = [
    " He",
    " he",
    "lp",
    " Dr",
    " p.m",
    " J",
    " 4",
    "50",
    ".",
    ".",
    "!",
    "?",
    '"',
    ")",
    "\n",
    " The",
    "...",
    ",",
    "。",
    "」",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_a_certain_boundary_is_where_the_whole_text_has_it(pieces):
    for size in range(len(pieces)):
        early = first_boundary("".join(pieces[:size]), complete=False)
        assert early in (None, first_boundary("".join(pieces), complete=True))
    ends = sentence_ends("".join(pieces))
    assert first_boundary("".join(pieces), complete=True) == (ends[0] if len(ends) > 1 else None)


def test_the_schedule():
    assert Options().strengths() == [7]
    assert Options(sentences=3).strengths() == [2, 5, 8]
    assert Options(sentences=2, strength=4).strengths() == [4, 4]


def scripted(model, samples, strengths, tries=3):
    """Feed a writer one sample after another, moving on whenever it accepts or rejects."""
    writer, seen = StoryWriter(model, [9], None, strengths, tries, random.Random(0)), []
    for sample in samples:
        seen.append(writer.steering[1])
        for token in model.encode(sample) if sample else [0]:
            before = len(writer.tokens), len(writer.sentences)
            writer.push(token)
            if (len(writer.tokens), len(writer.sentences)) != (before[0] + 1, before[1]):
                break
    assert writer.done
    return writer, seen


def test_the_sentence_rule(tiny_gpt2):
    model = LanguageModel.load(tiny_gpt2)
    samples = [" the" * 20 + ". He", "! He was", ". She left. He was", "", " He was\nthere. She left"]
    writer, strengths = scripted(model, samples, [2, 8])
    assert (writer.sentences, strengths, writer.exhausted) == (["She left.", "He was there."], [2, 2, 2, 8, 8], False)
    assert model.decode(writer.tokens[1:]) == ". She left. He was\nthere."
    writer, _ = scripted(model, [" the" * 20] * 3, [7])
    assert writer.exhausted and writer.steps == 60


@pytest.mark.parametrize(("method", "strengths"), [("r2t", [7]), ("left-only", [0]), ("r2t", [2, 8])])
@torch.no_grad()
def test_greedy_tokens_equal_transformers_with_the_formula(gpt2, real, examples, method, strengths):
    model, tokenizer = GPT2LMHeadModel.from_pretrained(gpt2), AutoTokenizer.from_pretrained(gpt2)
    units = torch.nn.functional.normalize(model.get_input_embeddings().weight)
    infiller = real if method == "r2t" else Infiller(real.model, method)
    for left, right, *_ in read_stories(examples / "stories.jsonl")[:2]:
        shift = (units @ units[tokenizer.encode(" " + right) + tokenizer.encode(".")].T).amax(1).clamp(min=0)
        prompt, written = tokenizer.encode(left), []
        for strength in strengths:
            ids, output = [], model(torch.tensor([prompt + written]))
            for _ in range(20):
                ids.append(int((output.logits[0, -1].log_softmax(0) + strength * shift).argmax()))
                output = model(torch.tensor([ids[-1:]]), past_key_values=output.past_key_values)
            first = split_sentences(tokenizer.decode(ids))[0]
            written += next(ids[:size] for size in range(1, 21) if first in tokenizer.decode(ids[:size]))
        assert infiller.infill(left, right, temperature=0, sentences=len(strengths)).tokens == written


def test_the_right_sentence_pulls_the_middle(real, examples):
    stories = [story[:2] for story in read_stories(examples / "stories.jsonl")]

    def shared(strength):
        results = real.infill_many(stories, strength=strength)
        return sum(len(set(x.text.lower().split()) & set(x.right.lower().split())) for x in results)

    assert shared(7) > 1.5 * shared(0)


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_batches_and_reuse_change_nothing(tiny_gpt2, precision):
    infiller = Infiller.from_pretrained(tiny_gpt2, "r2t", "cpu", precision, tries=2, sentences=2, seed=5)
    stories = [(" ".join(["the"] * size), B[size % 2]) for size in (3, 60, 17, 4, 33, 8, 9, 41, 3)]
    alone = [infiller.infill(*story) for story in stories]
    assert alone[0] == alone[-1] != infiller.infill(*stories[0], seed=6)
    for batch_size in (3, 8):
        assert list(infiller.infill_many(stories, batch_size)) == alone


@pytest.mark.parametrize("backend", ["cpu", "triton"])
def test_kernels_and_replay_write_what_the_reference_does(tiny_gpt2, backend, monkeypatch):
    if backend == "triton" and not torch.cuda.is_available():
        monkeypatch.setattr("inweave.decoders.r2t.WINDOW", 4)  # the interpreter takes seconds for a step
    infiller = Infiller.from_pretrained(
        tiny_gpt2, "r2t", device="cpu" if backend == "cpu" else "auto", precision="float32", tries=1
    )
    for story in (A, B, A) if backend == "cpu" or torch.cuda.is_available() else [("Tom", "He")]:
        with use_backend("reference"):
            expected = infiller.infill(*story)
        with use_backend(backend):
            assert infiller.infill(*story) == expected


def test_spare_ids_are_never_written_and_running_out_is_flagged(tiny):
    results = list(tiny.infill_many([(f"{A[0]} {i}", A[1]) for i in range(30)], temperature=50, top_p=1))
    assert max(token for x in results for token in x.tokens) < tiny.model.tokenizer.get_vocab_size()
    assert any("out of retries" in x.flags for x in results)


def test_scores_that_are_not_finite_raise(tiny_gpt2):
    infiller = Infiller.from_pretrained(tiny_gpt2)
    infiller.model.network.positions[:] = torch.nan
    with pytest.raises(InweaveError, match="not finite"):
        infiller.infill(*A)


@pytest.mark.parametrize(
    ("story", "options", "message"),
    [
        (("  ", "b"), {}, "left text is empty"),
        (("a", ""), {}, "right text is empty"),
        (("a\udcff", "b"), {}, "not valid Unicode"),
        (("the " * 200, "b"), {}, "room for 108 tokens"),
        (("a", "b" * 10**7), {}, "right text is too long"),
        (A, {"top_p": 0}, "top-p"),
        (A, {"temperature": float("nan")}, "temperature"),
        (A, {"strength": (2, 8)}, "two or more sentences"),
    ],
)
def test_bad_input(tiny, story, options, message):
    with pytest.raises(InweaveError, match=message):
        tiny.infill(*story, **options)
