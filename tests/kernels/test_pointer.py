import math

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inweave.kernels import choose_token
from inweave.kernels.pointer import Candidates

SIZE, FEATURES, ORIGINS = 30, 3, 4


def pack(tokens):
    return sum(token << 15 * place for place, token in enumerate(tokens))


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(0, 9), st.sampled_from([0.0, 1.0, 30.0]))
def test_the_choice_equals_a_loop_over_candidates(device, width, hints, closing):
    count = 4 * width + hints
    tokens, before = torch.randint(SIZE, (2, count)), torch.randint(4, 6, (2, count, 4)).tolist()
    origins = torch.tensor([[0] * width + [1] * 3 * width + [2 + i % 2 for i in range(hints)]] * 2)
    histories = torch.tensor([[pack(past) for past in row] for row in before])
    features, keys, reliance = torch.randn(2, count, FEATURES), torch.randn(2, width, 96), torch.rand(ORIGINS)
    logits, queries = torch.randn(3, SIZE), torch.randn(3, 96 + FEATURES + 10 * ORIGINS)
    rows, pasts, rights, banned = (
        [1, 0, 1],
        torch.randint(4, 6, (3, 4)).tolist(),
        tokens[[1, 0, 1], 0].tolist(),
        [7, 1, 9],
    )
    cursor = torch.tensor([rows, list(map(pack, pasts)), rights, banned])
    chosen, confidence = choose_token(
        logits, queries, cursor, Candidates(tokens, origins, histories, features, keys, reliance), closing
    )

    for n, (row, query) in enumerate(zip(rows, queries, strict=True)):
        own = logits[n].log_softmax(0)
        weights = own.exp()
        for c, (token, origin) in enumerate(zip(tokens[row].tolist(), origins[row].tolist(), strict=True)):
            closes, matched = token == rights[n] and origin != 1, 0
            while matched < 4 and before[row][c][3 - matched] == pasts[n][3 - matched]:
                matched += 1
            score = (
                query[96 + FEATURES + origin * 10 + (4 - matched) * 2 + closes]
                + query[96:][:FEATURES] @ features[row, c]
            )
            if origin < 2:
                score += query[48 * origin :][:48] @ keys[row, c % width, 48 * origin :][:48] / 48**0.5
            if token > 1:
                weights[2 if closes else token] += (score + reliance[origin] * own[2 if closes else token]).exp()
        weights /= weights.sum()
        weights[2] *= closing
        weights[[0, 1, 3, banned[n]]] = 0
        assert chosen[n] == weights.argmax()
        assert math.isclose(confidence[n], weights.max().log(), abs_tol=1e-4)
