"""The span editor's choice of a token: the output layer's distribution, plus pointers at candidates.

A token weighs its probability under the output layer, plus exp(score) for each candidate that holds
it. A sentence's candidates are its input, then OFFERED runs with a translation of each input token,
then its hints. A candidate equal to the token right of the gap stands for EOS, which closes the gap.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.kernels.backend import operation

BOS, PAD, EOS, PLACEHOLDER = range(4)  # fairseq's ids
OFFERED = 3
KEY = 48  # width of a pointer's query
HISTORY, TOKEN_BITS = 4, 15  # a history packs so many tokens into one integer, the latest highest
LATEST = TOKEN_BITS * (HISTORY - 1)
CASES = (HISTORY + 1) * 2  # for each origin: tokens of history unmatched, and whether it closes the gap
MAX_SCORE = 60.0


def pushed(history: Any, token: Any) -> Any:
    return history >> TOKEN_BITS | token << LATEST


class Candidates(NamedTuple):
    tokens: Tensor  # [sentences, c]
    origins: Tensor  # 0 the input, 1 the lexicon, then each hint
    histories: Tensor  # of the tokens before each; 0 for the lexicon's
    features: Tensor  # [sentences, c, f]
    keys: Tensor  # [sentences, input length, 2 * KEY], for copying a token and for translating it
    reliance: Tensor  # [origins]: the weight of the output layer's log-probability in a candidate's score


class Pointed(NamedTuple):
    tokens: Tensor  # [n, c]
    bonus: Tensor
    reliance: Tensor

    def scores(self, log_probabilities: Tensor) -> Tensor:
        """From the output layer's log-probability of each candidate."""
        return self.bonus + self.reliance * log_probabilities

    def weights(self, logits: Tensor) -> Tensor:
        """[n, vocabulary], in proportion to the probabilities."""
        own = logits.float().softmax(1)
        scores = self.scores(own.gather(1, self.tokens).clamp(min=1e-30).log())
        return own.scatter_add(1, self.tokens, scores.clamp(max=MAX_SCORE).exp())


def point(
    queries: Tensor, history: Tensor, right: Tensor, rows: Tensor, candidates: Candidates, places: Tensor
) -> Pointed:
    """Score the candidates at the given flat `places` of [batch, length]; row b is sentence rows[b].

    A query has KEY columns for copying, KEY for translating, one for each feature, and CASES for each origin.
    """
    features = candidates.features[rows].mT
    copy, translate, weights, cases = queries.tensor_split([KEY, 2 * KEY, 2 * KEY + features.shape[1]], 2)
    copy_keys, translate_keys = candidates.keys[rows].mT.chunk(2, 1)
    pointed = torch.cat([copy @ copy_keys, *[translate @ translate_keys] * OFFERED], 2) * KEY**-0.5
    bonus = weights @ features + F.pad(pointed, (0, features.shape[2] - pointed.shape[2]))

    bonus, cases, history, right = (x.flatten(0, 1).index_select(0, places) for x in (bonus, cases, history, right))
    sentence = rows[places // queries.shape[1]]
    tokens, origins = candidates.tokens[sentence], candidates.origins[sentence]
    thresholds = 1 << torch.arange(HISTORY, device=rows.device) * TOKEN_BITS
    unmatched = torch.bucketize(candidates.histories[sentence] ^ history[:, None], thresholds, right=True)
    closes = (tokens == right[:, None]) & (origins != 1)
    bonus = bonus.float() + cases.float().gather(1, origins * CASES + unmatched * 2 + closes)
    reliance = candidates.reliance.float().expand(len(places), -1).gather(1, origins)
    return Pointed(tokens.masked_fill(closes, EOS), bonus.masked_fill(tokens <= PAD, -1e4), reliance)


@operation()
def choose_token(
    logits: Tensor, queries: Tensor, cursor: Tensor, candidates: Candidates, closing: float
) -> tuple[Tensor, Tensor]:
    """The heaviest token of each row, and its log-probability. No special token but EOS is chosen.

    `logits` is [n, vocabulary] and `queries` [n, q]. `cursor` is int64 [3 + k, n]: the sentence, the
    history, the token right of the gap, and k tokens not to choose. `closing` scales the weight of EOS.
    """
    rows, history, right = cursor[:3]
    places = torch.arange(len(rows), device=rows.device)
    weights = point(queries[:, None], history[:, None], right[:, None], rows, candidates, places).weights(logits)
    mass = weights.sum(1)
    weights[:, EOS] *= closing
    weights[:, :EOS] = weights[:, PLACEHOLDER] = -1
    heaviest, chosen = weights.scatter_(1, cursor[3:].T, -1).max(1)
    return chosen, (heaviest / mass).log()
