import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inweave import InweaveError
from inweave.kernels import delete_tokens, edit_oracle, insert_placeholders

sentences = st.lists(st.integers(4, 8), max_size=20).map(lambda inner: [0, *inner, 2])


def pad(rows, value=1):
    width = max(map(len, rows))
    return torch.tensor([row + [value] * (width - len(row)) for row in rows], dtype=torch.long)


def textbook(state, target):
    """The full table of distances, traced back from the end: insert, else delete, else keep."""
    cost = [[i + j for j in range(len(target) + 1)] for i in range(len(state) + 1)]
    for i, x in enumerate(state, 1):
        for j, y in enumerate(target, 1):
            cost[i][j] = min(cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + 2 * (x != y))
    i, j, delete, matched = len(state), len(target), [False] * len(state), []
    while i or j:
        if j and cost[i][j - 1] < cost[i][j]:
            j -= 1
        elif i and cost[i - 1][j] < cost[i][j]:
            i -= 1
            delete[i] = True
        else:
            i, j = i - 1, j - 1
            matched.insert(0, j)
    return delete, [b - a - 1 for a, b in zip(matched, matched[1:], strict=False)]


def assert_labels(states, targets, expected):
    delete, insert = edit_oracle(pad(states), pad(targets))
    for gone, counts, (want_gone, want_counts) in zip(delete.tolist(), insert.tolist(), expected, strict=True):
        assert gone == want_gone + [0] * (len(gone) - len(want_gone))
        assert counts == want_counts + [0] * (len(counts) - len(want_counts))


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=3))
def test_oracle_equals_the_textbook_table(device, pairs):
    assert_labels(*zip(*pairs, strict=True), [textbook(*pair) for pair in pairs])


@pytest.mark.parametrize("sizes", [(31, 30), (62, 63), (40, 127), (130, 65), (12, 300)])
def test_oracle_across_machine_words(device, sizes):
    state, target = ([0, *(torch.randint(4, 9, (size,)) * 2**40).tolist(), 2] for size in sizes)
    assert_labels([state], [target], [textbook(state, target)])


def test_oracle_reproduces_fairseq(backend, device, data):
    cases = sorted(
        map(json.loads, (data / "fairseq/oracle.jsonl").read_text().splitlines()), key=lambda c: len(c["state"])
    )
    assert len(cases) == 400
    cases = cases[::10] if backend == "triton" and device == "cpu" else cases  # the interpreter is slow
    for start in range(0, len(cases), 20):
        group = cases[start : start + 20]
        states, targets = [c["state"] for c in group], [c["target"] for c in group]
        assert_labels(states, targets, [(c["delete"], c["insert"]) for c in group])


def test_oracle_takes_views_other_padding_and_int32(device):
    state = pad([[0, 5, 1, 7, 2], [0, 2]], 9).int().T.contiguous().T
    target = pad([[0, 1, 6, 6, 2], [0, 4, 2]], 9).repeat_interleave(2, 1)[:, ::2]
    delete, insert = edit_oracle(state, target, pad=9)
    assert delete.tolist() == [[0, 1, 0, 1, 0], [0] * 5]
    assert insert.tolist() == [[0, 2, 0, 0], [1, 0, 0, 0]]


def test_bad_shapes_are_refused(device):
    with pytest.raises(InweaveError, match="one batch size"):
        edit_oracle(pad([[0, 2]]), pad([[0, 2], [0, 2]]))
    with pytest.raises(InweaveError, match="at most 4096"):
        edit_oracle(pad([[0, 2]]), pad([[4] * 5000]))
    with pytest.raises(InweaveError, match="do not fit"):
        insert_placeholders(pad([[0, 4, 2]]), pad([[1]]), 5)


@given(
    st.lists(st.lists(st.tuples(st.integers(4, 99), st.booleans()), min_size=1, max_size=150), min_size=1, max_size=3)
)
def test_deletion_keeps_the_rest_in_order(device, rows):
    tokens, delete = (
        pad([[token for token, _ in row] for row in rows]),
        pad([[gone for _, gone in row] for row in rows], 0),
    )
    for result, row in zip(delete_tokens(tokens, delete.bool()).tolist(), rows, strict=True):
        kept = [token for token, gone in row if not gone]
        assert result == kept + [1] * (tokens.shape[1] - len(kept))


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 3), st.integers(4, 99)), min_size=1, max_size=90), min_size=1, max_size=3
    ),
    st.integers(1, 200),
)
def test_placeholders_go_into_their_gaps(device, rows, width):
    tokens, counts = (
        pad([[0, *(token for _, token in row)] for row in rows]),
        pad([[n for n, _ in row] for row in rows], 7),
    )
    for result, row in zip(insert_placeholders(tokens, counts, width).tolist(), rows, strict=True):
        grown = [0, *(x for count, token in row for x in [3] * count + [token])]
        assert result == (grown + [1] * width)[:width]
