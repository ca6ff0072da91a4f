"""One program a row. Only a candidate, EOS or the output layer's favorite can be heaviest, so nothing is scattered."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels import pointer
from inweave.kernels.gpu.launch import launch, wait
from inweave.kernels.pointer import Candidates
from inweave.kernels.replay import dense

_PAD, _EOS, _PLACEHOLDER = map(tl.constexpr, (pointer.PAD, pointer.EOS, pointer.PLACEHOLDER))
_KEY, _CASES, _HISTORY = map(tl.constexpr, (pointer.KEY, pointer.CASES, pointer.HISTORY))
_TOKEN_BITS, _MAX_SCORE = map(tl.constexpr, (pointer.TOKEN_BITS, pointer.MAX_SCORE))


@triton.jit
def _heaviest(weights, tokens, bans, banned, n, record, winner):
    """The record and its token after these, leaving out special tokens but EOS, and banned ones."""
    weights = tl.where((tokens == _EOS) | (tokens > _PLACEHOLDER), weights, -1.0)
    for k in range(banned):
        weights = tl.where(tokens == tl.load(bans + k * n), -1.0, weights)
    top = tl.max(weights, 0)
    first = tl.min(tl.where(weights == top, tokens, 1 << 30), 0)
    return tl.maximum(top, record), tl.where((top > record) | ((top == record) & (first < winner)), first, winner)


@triton.jit(do_not_specialize=["cursor", "tokens", "origins", "histories", "n", "size", "banned", "count", "width"])
def _choose(
    logits, queries, cursor, tokens, origins, histories, features, keys, reliance, spare, chosen, confidence, closing,
    n, size, banned, count, width,
    QUERY: tl.constexpr, FEATURES: tl.constexpr, LANES: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    wait(EARLY)
    b, k, f = tl.program_id(0).to(tl.int64), tl.arange(0, 64)[None, :], tl.arange(0, LANES)[None, :]
    logits, queries, spare, bans = logits + b * size, queries + b * QUERY, spare + b * 2 * count, cursor + 3 * n + b
    row, history, right = tl.load(cursor + b), tl.load(cursor + n + b), tl.load(cursor + 2 * n + b)
    top, mass, best, winner = -1e30, 0.0, -1.0, 2
    for start in range(0, size, 2048):
        v = start + tl.arange(0, 2048)
        x = tl.load(logits + v, v < size, float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x, 0))
        fade, weights = tl.exp(top - higher), tl.exp(x - higher)
        mass, top = mass * fade + tl.sum(weights, 0), higher
        weights = tl.where(v == _EOS, weights * closing, weights)
        best, winner = _heaviest(weights, v, bans, banned, n, best * fade, winner)
    normalizer, best, mass = top + tl.log(mass), best / mass, 1.0

    for start in range(0, count, BLOCK):
        c = start + tl.arange(0, BLOCK)
        at = row * count + tl.minimum(c, count - 1)
        token, origin, differing = tl.load(tokens + at), tl.load(origins + at), tl.load(histories + at) ^ history
        real, closes = (c < count) & (token > _PAD), (token == right) & (origin != 1)
        token, case = tl.where(closes, _EOS, token), origin * _CASES + closes.to(tl.int64)
        for place in tl.static_range(_HISTORY):
            case += 2 * (differing >> place * _TOKEN_BITS != 0).to(tl.int64)
        column, pointing = origin[:, None] * _KEY + k, (origin[:, None] < 2) & (k < _KEY)
        key = tl.load(keys + (row * width + c[:, None] % width) * 2 * _KEY + column, pointing, 0).to(tl.float32)
        score = tl.sum(key * tl.load(queries + column, pointing, 0).to(tl.float32), 1) * _KEY**-0.5
        given = tl.load(features + at[:, None] * FEATURES + f, f < FEATURES, 0).to(tl.float32)
        score += tl.sum(given * tl.load(queries + 2 * _KEY + f, f < FEATURES, 0).to(tl.float32), 1)
        score += tl.load(queries + 2 * _KEY + FEATURES + case).to(tl.float32)
        own = tl.maximum(tl.load(logits + token).to(tl.float32) - normalizer, -69.077553)
        score += tl.load(reliance + origin).to(tl.float32) * own
        weight = tl.where(real, tl.exp(tl.minimum(score, _MAX_SCORE)), 0.0)
        tl.store(spare + c, weight, c < count)
        tl.store(spare + count + c, token.to(tl.float32), c < count)
        mass += tl.sum(weight, 0)
    tl.debug_barrier()

    for start in range(0, count, BLOCK):
        c = start + tl.arange(0, BLOCK)
        held = tl.load(spare + count + c, c < count, 0)
        totals = tl.exp(tl.load(logits + held.to(tl.int32)).to(tl.float32) - normalizer)
        for other in range(0, count, BLOCK):
            j = other + tl.arange(0, BLOCK)[None, :]
            same = held[:, None] == tl.load(spare + count + j, j < count, 0)
            totals += tl.sum(tl.where(same, tl.load(spare + j, j < count, 0), 0.0), 1)
        totals = tl.where(held == _EOS, totals * closing, totals)
        best, winner = _heaviest(totals, held.to(tl.int32), bans, banned, n, best, winner)
    tl.store(chosen + b, tl.minimum(tl.maximum(winner, _EOS), size - 1))
    tl.store(confidence + b, tl.log(best / mass))


def choose_token(
    logits: Tensor, queries: Tensor, cursor: Tensor, candidates: Candidates, closing: float
) -> tuple[Tensor, Tensor]:
    (n, size), (_, count, features) = logits.shape, candidates.features.shape
    chosen, confidence = logits.new_empty(n, dtype=torch.long), logits.new_empty(n, dtype=torch.float32)
    launch(
        _choose, (n,), dense(logits), dense(queries), *(dense(x, torch.long) for x in (cursor, *candidates[:3])),
        *map(dense, candidates[3:]), confidence.new_empty(n, 2, count), chosen, confidence, float(closing), n, size,
        len(cursor) - 3, count, candidates.keys.shape[1], queries.shape[1], features, triton.next_power_of_2(features),
        64, num_warps=8, maxnreg=128,
    )  # fmt: skip
    return chosen, confidence
