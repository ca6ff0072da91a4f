"""The span editor's roll-in and loss."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave import kernels
from inweave.kernels.pointer import HISTORY, TOKEN_BITS, Pointed, point, pushed
from inweave.models.inputs import Example, lengths, padded, places, resized, trimmed
from inweave.models.span_editor import Cursor, Encoded, SpanEditor
from inweave.models.vocabulary import EOS, PAD, PLACEHOLDER
from inweave.training.softmax import picked_log_softmax

MIN_SIMILARITY = 0.3  # below it the neighbor is only a hint, and the sentence is learned from nothing
# Shares of sentences whose insertions are learned on nothing, and on the target with a few spans cut out.
FROM_NOTHING, FROM_TARGET = 0.12, 0.12
NO_HINTS, ONE_HINT = (0.03, 0.09)  # shares that see nothing of the memory, or only the neighbor, as with a small one
OWN_OUTPUT = 0.15  # share on which deletion is also learned from the model's own writing


def _embedded(network: SpanEditor, encoded: Encoded, rows: Tensor, state: Tensor) -> Tensor:
    return network.embed_state(state, places(state), network.state_features(state, encoded, rows))


def _deletion(
    network: SpanEditor, encoded: Encoded, rows: Tensor, state: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    """The summed loss, and the words that the oracle or the model deletes."""
    words = network.lexicon
    wrong, _ = kernels.edit_oracle(words.word_ids(state), words.word_ids(target))
    x = _embedded(network, encoded, rows, state)
    logits = network.deletions(network.decoder(x, lengths(state), encoded.context.select(rows)))
    real = state > EOS
    loss = F.binary_cross_entropy_with_logits(logits[real], wrong[real].float(), reduction="sum")
    boldness = torch.randn(len(state), 1, device=state.device)  # so that any tuned bias is familiar
    return loss, (words.word_means(wrong.float(), state) > 0) | (
        real & (words.word_means(logits.detach(), state) > boldness)
    )


def _with_holes(network: SpanEditor, target: Tensor) -> Tensor:
    """Cut up to two spans of words out of each row."""
    word = (network.lexicon.word_starts(target).cumsum(1) - 1)[:, :, None]
    draws = torch.rand(2, len(target), 1, 2, device=target.device)
    count = (word[..., 0] * (target != PAD)).amax(1)[:, None, None]
    first, size = (draws[0] * count).long(), (draws[1] ** 3 * count * 0.7).long()
    return kernels.delete_tokens(target, ((word >= first) & (word < first + size)).any(2) & (target > EOS))


def _histories(tokens: Tensor) -> Tensor:
    """For each token, itself and the ones before it, packed."""
    return functools.reduce(pushed, F.pad(tokens, (HISTORY - 1, 0)).unfold(1, HISTORY, 1).unbind(2), 0)  # type: ignore


def _cursors(state: Tensor, target: Tensor, written: Tensor) -> Cursor:
    """The cursor from which each token of the target after the first would be written."""
    place = places(target)
    gap = ((~written).cumsum(1) - 1).clamp(max=state.shape[1] - 2)[:, :-1]
    offset = (place - (place * ~written).cummax(1).values)[:, :-1]
    # Only the gap's own tokens are known: further back, the history runs on in the state.
    unknown = (HISTORY - offset).clamp(min=0) * TOKEN_BITS
    own = _histories(target)[:, :-1] >> unknown << unknown
    history = own | (_histories(state).gather(1, gap) >> (HISTORY * TOKEN_BITS - unknown))
    return Cursor(gap, offset, history, state.gather(1, gap + 1))


class Written(NamedTuple):
    """Every step of writing a target into a state's gaps, with the target's own tokens as the earlier ones."""

    hidden: Tensor  # [n, width]
    pointed: Pointed
    tokens: Tensor  # [n]: the right one, or EOS
    places: Tensor  # [n], flat in the target

    def log_probabilities(self, network: SpanEditor) -> Tensor:
        picks = torch.cat([self.tokens[:, None], self.pointed.tokens], 1)
        picked = picked_log_softmax(self.hidden, network.output.weight, picks)
        scores = self.pointed.scores(picked[:, 1:])
        holding = scores.masked_fill(self.pointed.tokens != self.tokens[:, None], -1e4)
        return _log_sum_exp(torch.cat([picked[:, :1], holding], 1)) - _log_sum_exp(F.pad(scores, (1, 0)))

    def guessed(self, network: SpanEditor, target: Tensor) -> Tensor:
        """The first rows of the target, with each written token replaced by the model's choice there."""
        chosen = (self.tokens != EOS) & (self.places < target.numel())
        pointed = Pointed(*(field.detach()[chosen] for field in self.pointed))
        weights = pointed.weights(network.output(self.hidden[chosen]).detach())[:, PLACEHOLDER + 1 :]
        return target.put(self.places[chosen], weights.max(1).indices + PLACEHOLDER + 1)


def _log_sum_exp(scores: Tensor) -> Tensor:
    """Of each row. The CPU's exponential is many times slower on results that underflow."""
    top = scores.detach().amax(1, keepdim=True)
    return (scores - top).clamp(min=-30).exp().sum(1).log() + top[:, 0]


def insertion(network: SpanEditor, encoded: Encoded, state: Tensor, target: Tensor) -> tuple[Tensor, Written]:
    """The summed loss of opening gaps, and the steps of writing them."""
    words, rows = network.lexicon, torch.arange(len(state), device=state.device)
    stray, counts = kernels.edit_oracle(words.word_ids(state), words.word_ids(target))
    state = kernels.delete_tokens(state, stray)
    written = kernels.insert_placeholders(state, counts, target.shape[1]) == PLACEHOLDER
    asked = written[:, 1:] | written[:, :-1]  # a written token, or the end of its gap
    labels = target[:, 1:].masked_fill(~written[:, 1:], EOS)
    cursor = _cursors(state, target, written)

    # One sequence: the state, then the cursors by offset. Each sees all that is not later than itself.
    never = target.shape[1] + 1
    turn = torch.cat([(state == PAD) * never, torch.where(asked, cursor.offset + 1, never)], 1)
    turn, order = turn.sort(dim=1, stable=True)
    width = int((turn < never).sum(1).max())
    turn, order = turn[:, :width].contiguous(), order[:, :width]
    in_state, column = order < state.shape[1], (order - state.shape[1]).clamp(min=0)
    cursor = Cursor(*(field.gather(1, column) for field in cursor))
    extra = (0, 0, 0, width - state.shape[1])
    x = torch.where(
        in_state[..., None],
        F.pad(_embedded(network, encoded, rows, state), extra),
        network.embed_cursor(*cursor.lookups(network.architecture.max_length)),
    )
    hidden = network.decoder(x, torch.searchsorted(turn, turn, right=True), encoded.context)

    openings, allowed = network.openings(hidden[:, : state.shape[1]]), network.may_open(state)
    loss = F.binary_cross_entropy_with_logits(openings[allowed], (counts > 0)[allowed].float(), reduction="sum")
    real = (~in_state & (turn < never)).flatten().nonzero()[:, 0]
    pointed = point(network.queries(hidden), cursor.history, cursor.right, rows, encoded.candidates, real)
    where = rows[:, None] * target.shape[1] + column + 1
    steps = hidden.flatten(0, 1).index_select(0, real)
    return loss, Written(steps, pointed, labels.gather(1, column).take(real), where.take(real))


def _with_fewer_hints(example: Example, draw: float) -> Example:
    if draw < NO_HINTS:
        return Example(example.source)
    if draw < NO_HINTS + ONE_HINT:
        return example._replace(hints=example.hints[:1], similarities=example.similarities[:1])
    return example


def span_loss(network: SpanEditor, examples: Sequence[Example], target: Tensor) -> Tensor:
    examples = list(map(_with_fewer_hints, examples, torch.rand(len(examples)).tolist()))
    encoded = network.encode(examples)
    device, width = target.device, target.shape[1]
    start = padded([example.start for example in examples], device)
    draws = torch.rand(len(target), device=device)
    state = torch.where(
        (draws < FROM_TARGET)[:, None], _with_holes(network, target), kernels.delete_tokens(target, target > EOS)
    )
    loss = torch.zeros((), device=device)
    # An overlong neighbor would pad the whole batch; its sentence is learned from nothing instead.
    usable = (lengths(start)[:, 0] > 2) & (lengths(start)[:, 0] <= 1.4 * width + 4)
    rows = (usable & (draws >= FROM_TARGET + FROM_NOTHING)).nonzero()[:, 0]
    if len(rows):
        neighbor = trimmed(start[rows])
        loss, deleted = _deletion(network, encoded, rows, neighbor, target[rows])
        state[rows] = resized(kernels.delete_tokens(neighbor, deleted), width)

    opening, written = insertion(network, encoded, trimmed(state), target)
    loss = loss + opening - written.log_probabilities(network).sum()
    rows = torch.arange(int(len(target) * OWN_OUTPUT + torch.rand(())), device=device)
    if len(rows):
        loss = loss + _deletion(network, encoded, rows, written.guessed(network, target[rows]), target[rows])[0]
    return loss / lengths(target).sum()
