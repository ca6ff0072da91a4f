import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inweave.kernels import Directions, r2t_scores, r2t_shift


def by_loop(table, right):
    table = table.double()
    rows = [[torch.cosine_similarity(table, table[t][None]) for t in row if t >= 0] for row in right.tolist()]
    return torch.stack([torch.stack([torch.zeros(len(table)), *row]).amax(0).double() for row in rows])


@settings(max_examples=12)
@given(
    st.integers(2, 300),
    st.integers(1, 150),
    st.integers(1, 20),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
)
def test_scores_follow_the_formula(device, size, width, length, dtype):
    table, logits = torch.randn(size, width).to(dtype), (torch.randn(size, 3) * 5).to(dtype).T
    table[0] = 0
    right = torch.randint(-1, size, (3, length))
    right[2] = -1
    directions, expected = Directions.of(table), by_loop(table, right)
    torch.testing.assert_close(r2t_shift(right, directions).double(), expected, atol=1e-5, rtol=0)
    scores = r2t_scores(logits, right, directions, 7.0).double()
    torch.testing.assert_close(scores, logits.double().log_softmax(1) + 7 * expected, atol=2e-4, rtol=0)


def test_masked_logits_stay_masked_in_a_large_vocabulary(backend, device):
    if backend == "triton" and device == "cpu":
        pytest.skip("too slow for the interpreter")
    table, logits, right = torch.randn(70_001, 16), torch.randn(1, 70_001), torch.tensor([[70_000, 5]])
    logits[0, :100] = -torch.inf
    expected = logits.log_softmax(1) + 3 * by_loop(table, right).float()
    torch.testing.assert_close(r2t_scores(logits, right, Directions.of(table), 3), expected, atol=1e-4, rtol=0)


def test_int8_cosines_are_close():
    table, right = torch.randn(5000, 200), torch.randint(5000, (2, 9))
    shift = r2t_shift(right, Directions.of(table, int8=True))
    assert 0 < (shift - by_loop(table, right)).abs().max() < 5e-3
