import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from inweave.kernels import sample, use_backend


def nucleus(scores, temperature, top_p):
    """The renormalized nucleus by a float64 sort, the lower id first among equals."""
    scores = scores.double().cpu().numpy()
    order = np.argsort(-scores, kind="stable")
    chances = np.exp((scores[order] - scores.max()) / temperature)
    chances /= chances.sum()
    kept = np.zeros_like(chances)
    kept[order] = chances * (np.cumsum(chances) - chances < top_p)
    return kept / kept.sum()


def seeds(count):
    return torch.randint(2**62, (count,))


@pytest.fixture
def draws(backend, device):
    return 300 if backend == "triton" and device == "cpu" else 20_000  # the interpreter is slow


@pytest.mark.parametrize(("spread", "temperature", "top_p"), [(1, 1, 0.9), (3, 0.7, 0.95), (0.5, 2, 0.5), (1, 1, 1)])
def test_support_and_frequencies_equal_a_float64_sort(draws, spread, temperature, top_p):
    size = 111 if draws > 1000 else 12
    logits, shift = torch.randn(size) * spread, torch.rand(2, size)
    rows, strength = torch.ones(draws, dtype=torch.long), torch.full((draws,), 2.0)
    drawn = sample(logits.expand(draws, -1), seeds(draws), temperature, top_p, shift, strength, rows)
    counts, expected = (
        np.bincount(drawn.cpu(), minlength=size),
        nucleus(logits + 2 * shift[1], temperature, top_p) * draws,
    )
    assert not counts[expected == 0].any()
    assert counts[expected > 12].all()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


@given(st.integers(1, 9000), st.sampled_from([1e-6, 0.3, 0.9, 1.0]), st.sampled_from([0.1, 1.0, 5.0]))
def test_every_back_end_draws_the_reference_token(device, size, top_p, temperature):
    logits, shift = ((torch.randn(3, size) * 4).round() / 2, (torch.rand(3, size) * 4).round() / 4)  # with many ties
    arguments = logits, seeds(3), temperature, top_p, shift, torch.tensor([0.0, 2.0, 7.0])
    drawn = sample(*arguments)
    with use_backend("reference"):
        assert drawn.tolist() == sample(*arguments).tolist()


@pytest.mark.parametrize(("top_p", "kept"), [(1e-6, 1), (0.5, 4), (0.9, 8), (1.0, 8)])
def test_ties_keep_the_lowest_ids(device, top_p, kept):
    assert set(sample(torch.zeros(80, 8), seeds(80), 1.0, top_p).tolist()) == set(range(kept))


def test_a_dominant_token_past_65536_is_the_whole_nucleus(device):
    logits = torch.zeros(2, 70_000)
    logits[:, 69_999] = np.log(999 * 70_000)
    assert sample(logits, seeds(2), 1.0, 0.9).tolist() == [69_999] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_huge_half_precision_logits_at_a_low_temperature(device, dtype):
    logits = torch.tensor([59_000, 60_000, -60_000, 60_000], dtype=dtype).expand(30, -1)
    assert set(sample(logits, seeds(30), 0.01, 0.9).tolist()) == {1, 3}


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_broken_rows_are_marked_and_masked_tokens_never_drawn(device, temperature):
    logits = torch.full((4, 40), -torch.inf)
    logits[0, 7], logits[1], logits[1, 33], logits[2, 2] = 0, 0, torch.nan, torch.inf
    assert sample(logits, seeds(4), temperature, 0.9).tolist() == [7, -1, -1, -1]


def test_greedy_takes_the_first_maximum_after_the_shift(device):
    logits, shift = torch.tensor([[1.0, 0, 0, 0]]), torch.tensor([[0, 0.25, 1, 1]])
    assert sample(logits, seeds(1), 0.0, 0.9, shift, torch.tensor([2.0])).tolist() == [2]
