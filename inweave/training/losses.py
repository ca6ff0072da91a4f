"""The published objectives: left-to-right likelihood, and imitation of the Levenshtein oracle."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave import kernels
from inweave.models.blocks import Linear
from inweave.models.inputs import Example, lengths, padded, places, resized, trimmed
from inweave.models.seq2seq import MAX_INSERTIONS, Autoregressive, Levenshtein, gaps
from inweave.models.vocabulary import BOS, EOS, PAD, PLACEHOLDER
from inweave.training.softmax import picked_log_softmax


def cross_entropy(head: Linear, hidden: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """The label-smoothed loss of a bias-free head: the mean over rows, or zero if there are none."""
    loss = -picked_log_softmax(hidden, head.weight, labels[:, None]).sum()
    if smoothing:  # the mean log-probability differs from the label's by the same amount as the logits do
        loss = loss + smoothing * (hidden * (F.embedding(labels, head.weight) - head.weight.mean(0))).sum()
    return loss / max(len(labels), 1)


def autoregressive_loss(network: Autoregressive, examples: Sequence[Example], target: Tensor) -> Tensor:
    previous, labels = target[:, :-1].masked_fill(target[:, :-1] == BOS, EOS), target[:, 1:]
    hidden = network.decoder(network.embedding(previous), places(previous) + 1, network.encode(examples))
    return cross_entropy(network.output, hidden[labels != PAD], labels[labels != PAD], 0.1)


def thinned(target: Tensor) -> Tensor:
    """Keep the boundaries and a uniformly random number of the other tokens."""
    draws = torch.rand(target.shape, device=target.device).masked_fill(target <= EOS, 2)
    kept = ((lengths(target) - 2) * torch.rand(len(target), 1, device=target.device)).long()
    return kernels.delete_tokens(target, (draws.argsort(1).argsort(1) >= kept) & (target > EOS))


def _deletion(network: Levenshtein, contexts: dict, state: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, and the tokens that the oracle or the model deletes."""
    wrong, _ = kernels.edit_oracle(state, target)
    hidden = network.decode(state, contexts, network.routes[0])
    logits = network.delete(hidden.detach())
    loss = cross_entropy(network.delete, hidden[state != PAD], wrong[state != PAD].long())
    return loss, wrong | ((logits[..., 1] > logits[..., 0]) & (state > EOS))


def _insertion(network: Levenshtein, contexts: dict, state: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss for growing a subsequence into the target, the placeholders' mask and their states."""
    state = trimmed(state)
    _, counts = kernels.edit_oracle(state, target)
    real = state[:, 1:] != PAD
    hidden = gaps(network.decode(state, contexts, network.routes[1]))[real]
    loss = cross_entropy(network.insert, hidden, counts[real].clamp(max=MAX_INSERTIONS), 0.01)

    masked = kernels.insert_placeholders(state, counts, target.shape[1])
    blank = masked == PLACEHOLDER
    hidden = network.decode(masked, contexts, network.routes[2])[blank]
    return loss + cross_entropy(network.output, hidden, target[blank], 0.1), blank, hidden.detach()


def levenshtein_loss(network: Levenshtein, examples: Sequence[Example], target: Tensor) -> Tensor:
    """fairseq's policies: insert into a thinned target, and delete from the model's own insertions."""
    contexts = network.encode(examples)
    loss, blank, hidden = _insertion(network, contexts, thinned(target), target)
    guesses = [network.output(x)[:, PLACEHOLDER:].max(1).indices for x in hidden.split(256)]
    filled = target.masked_scatter(blank, torch.cat(guesses) + PLACEHOLDER)
    return loss + _deletion(network, contexts, filled, target)[0]


def paper_loss(network: Levenshtein, examples: Sequence[Example], target: Tensor, alpha: float = 0.5) -> Tensor:
    """NeighborEdit's policies: delete from the neighbor; insert into what is left, or into a thinned target."""
    contexts = network.encode(examples)
    neighbor = padded([example.start for example in examples], target.device)
    loss, deleted = _deletion(network, contexts, neighbor, target)
    remains = resized(kernels.delete_tokens(neighbor, deleted), target.shape[1])
    from_target = torch.rand(len(target), 1, device=target.device) < alpha
    state = torch.where(from_target, thinned(target), remains)
    return loss + _insertion(network, contexts, state, target)[0]
