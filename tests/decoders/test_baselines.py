"""The baselines against their descriptions, written out on transformers' GPT-2."""

import pytest
import torch
import torch.nn.functional as F
from transformers import BertConfig, BertForNextSentencePrediction, BertTokenizer, GPT2LMHeadModel

from inweave import Infiller, InweaveError
from inweave.decoders import cold, delorean
from inweave.decoders.k2t import Beam
from inweave.decoders.keywords import keywords
from inweave.decoders.soft import vectors
from inweave.decoders.tigs import Tigs
from inweave.models.families import load_causal
from inweave.models.hub import Pretrained
from inweave.models.language import LanguageModel
from inweave.models.placement import Placement

LEFT, FUTURE, WORDS = [5, 80, 200], [30, 31, 90, 7], [31, 90]


@pytest.fixture(scope="module")
def ours(tiny_gpt2):
    return load_causal(Pretrained(tiny_gpt2), Placement.choose("cpu", "float32"))


@pytest.fixture(scope="module")
def theirs(tiny_gpt2):
    """The embedding, and a function from lists of pieces of input to logits."""
    model = GPT2LMHeadModel.from_pretrained(tiny_gpt2).eval().requires_grad_(False)
    return model.get_input_embeddings().weight, lambda *parts: model(inputs_embeds=torch.cat(parts)[None]).logits[0]


def test_delorean_pass(ours, theirs):
    table, run = theirs
    torch.manual_seed(0)
    start = moved = torch.randn(15, len(table)) * 3
    for _ in range(20):
        moved = moved.detach().requires_grad_()
        loss = F.cross_entropy(run(moved.softmax(1) @ table, table[FUTURE])[14:-1], torch.tensor(FUTURE))
        (gradient,) = torch.autograd.grad(loss, moved)
        moved = (moved - 0.0003 * moved.norm() * gradient / gradient.norm()).detach()
    assert (moved - start).abs().max() > 0.1
    torch.testing.assert_close(delorean.backward(ours, start[None], FUTURE)[0], moved, atol=2e-3, rtol=0)

    fed, rows = [table[LEFT]], []
    for step in range(30):
        own = run(*fed)[-1]
        rows.append(0.88 * own + 0.12 * moved[step] if step < 15 else own)
        fed.append((rows[-1][None] / 0.1).softmax(1) @ table)
    written = delorean.forward(ours, vectors(ours, LEFT), moved[None])[0]
    torch.testing.assert_close(written[:17], torch.stack(rows)[:17], atol=2e-2, rtol=0)


def test_delorean_candidates():
    assert delorean.first_sentence("He went home early. Then he slept.") == "He went home early."
    assert delorean.first_sentence("Oh no. He went home. Then") == "Oh no. He went home."
    assert delorean.first_sentence("What a day it was! and") == "What a day it was!"
    assert delorean.is_repetitive("hello you " * 5) and not delorean.is_repetitive("He went home early that day.")


@pytest.mark.parametrize("reverse", [False, True])
def test_cold_energy_and_gradient(ours, theirs, reverse):
    table, run = theirs
    torch.manual_seed(0)
    y = (torch.randn(16, 10, len(table)) * 2).requires_grad_()
    energy = cold.Energy(ours, ours if reverse else None, LEFT, FUTURE, WORDS, torch.Generator().manual_seed(1))
    noise, chain, allowed = torch.Generator().manual_seed(1), y[3], None
    for _ in range(2):  # the second evaluation is masked by what the first allowed
        log_chances = chain.log_softmax(1)
        shown = chain if allowed is None else chain.masked_fill(~allowed, -torch.inf)
        logits = run(table[LEFT], (shown.detach() / 0.001).softmax(1) @ table)[2:-1]
        allowed = logits >= logits.topk(2).values[:, 1:]
        allowed[:, WORDS] = True
        total = 0.3 * -(logits.masked_fill(~allowed, -torch.inf).softmax(1) * log_chances).sum(1).mean()
        if reverse:
            r = run(table[FUTURE[::-1]], table[chain.argmax(1)].flip(0))[3:-1].flip(0)
            q = torch.stack([(r[t] - (1e4 * r[t + 1].softmax(0) if t < 9 else 0)).softmax(0) for t in range(10)])
            total += 0.2 * -(q * log_chances).sum(1).mean()
        sharp = chain.detach() / 0.3 + (chain - chain.detach())
        total += 0.5 * F.cross_entropy(
            run(table[LEFT[-1:]], sharp.softmax(1) @ table, table[FUTURE])[10:-1], torch.tensor(FUTURE)
        )
        hits, gumbel = (
            log_chances[:, WORDS].clamp(min=-20),
            -torch.empty(16, 10, 2).exponential_(generator=noise).log()[3],
        )
        total += 0.025 * -((hits + gumbel).softmax(0) * hits).sum(0).mean()

        actual = energy(y)[3]
        torch.testing.assert_close(actual, total, atol=1e-3, rtol=0)
        torch.testing.assert_close(*(torch.autograd.grad(x, y)[0] for x in (actual, total)), atol=1e-4, rtol=0)


def test_keywords():
    found = keywords("Emily quickly gave the Boston family two cakes, and didn't eat.")
    assert found == ["Emily", "gave", "Boston", "family", "two", "cakes", "eat"]


def test_cold_says_what_it_left_out(tiny_gpt2):
    story = "Tom left.", "He arrived soaked."
    without = Infiller.from_pretrained(tiny_gpt2, "cold", iterations=3)
    assert without.infill(*story) == without.infill(*story)
    assert without.infill(*story).flags[:2] == ["no right-to-left model", "3 of 1999 iterations"]
    with_model = Infiller.from_pretrained(tiny_gpt2, "cold", reverse_model=tiny_gpt2, iterations=3).infill(*story)
    assert with_model.text and with_model.flags[0] == "3 of 1999 iterations"
    with pytest.raises(InweaveError, match="needs gradients"):
        Infiller.from_pretrained(tiny_gpt2, "cold", precision="int8")


def test_delorean_runs_in_full_with_its_ranker(tiny_gpt2, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tom"]
    BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertForNextSentencePrediction(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path)
    result = Infiller.from_pretrained(tiny_gpt2, "delorean", ranker=tmp_path).infill("Tom left.", "He arrived soaked.")
    assert result.text and result.steps == 20 and not any("iterations" in flag for flag in result.flags)


def test_tigs_gradient_and_word_choice(ours, theirs, tiny_gpt2):
    (table, run), tigs = theirs, Tigs(LanguageModel(ours, Pretrained(tiny_gpt2).tokenizer()))
    torch.manual_seed(0)
    tokens = torch.tensor([*LEFT, 11, 12, *FUTURE])
    free = (table[tokens] + torch.randn(len(tokens), table.shape[1]) / 5).requires_grad_()
    (expected,) = torch.autograd.grad(F.cross_entropy(run(free)[:-1], tokens[1:]), free)
    torch.testing.assert_close(tigs.gradient(free, tokens), expected, atol=1e-4, rtol=0)

    def loss(word):
        changed = torch.tensor([*LEFT, 11, word, *FUTURE])
        return F.cross_entropy(run(table[changed])[:-1], changed[1:])

    with torch.no_grad():
        nearest = [word for word in (table - free[4]).norm(dim=1).argsort().tolist() if word not in (0, 12)][:100]
        assert tigs.best_word(free[4], tokens, 4) == min([12, *nearest], key=loss) != 12


def test_tigs_makes_the_story_likelier_and_stops_by_itself(tiny_gpt2):
    infiller, losses = Infiller.from_pretrained(tiny_gpt2, "tigs", tries=1), []
    best_word = infiller._baseline.best_word

    def watched(vector, tokens, place):
        losses.append(float(F.cross_entropy(infiller.model.network(tokens[None])[0, :-1], tokens[1:])))
        return best_word(vector, tokens, place)

    infiller._baseline.best_word = watched
    result = infiller.infill("Tom left.", "He came.")
    assert result.text and result.steps == len(losses) and not any("stopped" in flag for flag in result.flags)
    assert losses[-1] < losses[0] and all(b <= a + 1e-5 for a, b in zip(losses, losses[1:], strict=False))


def test_k2t_strength_grows_from_5_to_100():
    assert [Beam((0,), 10, clock).strength(5) for clock in (0, 5, 10)] == pytest.approx([5, 500**0.5, 100])


def test_k2t_guarantees_the_new_keywords(gpt2):
    infiller = Infiller.from_pretrained(gpt2, "k2t")
    for strength in (None, 0):  # with no pull at all, they are forced when time runs out
        result = infiller.infill(
            "Tom left the office.", "Tom arrived at the office with a xylophone.", strength=strength
        )
        assert "arriv" in result.text.lower() and "xylophone" in result.text.lower()
        assert result.flags == ["no GloVe vectors"]


def test_k2t_reads_glove_vectors(tiny_gpt2, tmp_path):
    (tmp_path / "glove.txt").write_text("rain 1 0\nthe 3 4\nhe -1 0\n")
    infiller = Infiller.from_pretrained(tiny_gpt2, "k2t", word_vectors=tmp_path / "glove.txt")
    ids = [infiller.model.tokenizer.encode(text).ids[0] for text in (" the", "He", ".")]
    with torch.no_grad():
        assert infiller._baseline.similarities(["Rain"])[0, ids].tolist() == pytest.approx([0.6, 0, 0])
    assert "no GloVe vectors" not in infiller.infill("Tom left.", "Rain fell.").flags
