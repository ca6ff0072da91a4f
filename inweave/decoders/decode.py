"""Decoding a batch with whichever translation model is given."""

from collections.abc import Sequence

import torch

from inweave.decoders.beam import beam_search
from inweave.decoders.editing import MAX_ROUNDS, Decoded, edit
from inweave.decoders.placeholders import PlaceholderPolicy
from inweave.decoders.spans import SpanPolicy
from inweave.models.checkpoint import TranslationModel
from inweave.models.inputs import Example
from inweave.models.seq2seq import Autoregressive, Levenshtein
from inweave.models.span_editor import SpanEditor
from inweave.models.vocabulary import PLACEHOLDER


@torch.inference_mode()
def decode(
    model: TranslationModel,
    examples: Sequence[Example],
    batch_size: int = 32,
    max_rounds: int = MAX_ROUNDS,
    beam: int = 1,
) -> list[Decoded]:
    """Results in the order given; sentences that need about as many passes are decoded together."""
    network = model.network
    results: dict[int, Decoded] = {}
    order = sorted(range(len(examples)), key=lambda i: (len(examples[i].start) > 2, -len(examples[i].source)))
    for first in range(0, len(order), batch_size):
        chosen = order[first : first + batch_size]
        batch = [examples[i] for i in chosen]
        if isinstance(network, Autoregressive):
            decoded = beam_search(network, batch, beam, model.banned)
        elif isinstance(network, SpanEditor):
            decoded = edit(SpanPolicy(network, batch, model.biases), batch, max_rounds)
        else:
            assert isinstance(network, Levenshtein)
            policy = PlaceholderPolicy(
                network, batch, model.biases, PLACEHOLDER if model.from_fairseq else PLACEHOLDER + 1
            )
            decoded = edit(policy, batch, max_rounds)
        results.update(zip(chosen, decoded, strict=True))
    return [results[i] for i in range(len(examples))]
