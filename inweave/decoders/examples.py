"""Turning a sentence and its matches into a model's input, the same way in training and in use."""

from collections.abc import Callable, Sequence

from inweave.models.checkpoint import TranslationModel
from inweave.models.inputs import EMPTY, Example, Ids
from inweave.retrieval.hints import find_hints
from inweave.retrieval.memory import Match, Memory


def make_example(
    model: TranslationModel,
    memory: Memory | None,
    text: str,
    nearest: Sequence[Match],
    without: str | None = None,
    encode: Callable[[str], Ids] | None = None,
) -> Example:
    """`nearest` has the neighbor first, with edit similarities as scores. `encode` replaces the vocabularies."""
    source = (encode or model.source_vocabulary.encode)(text)
    encode = encode or model.vocabulary.encode
    if not nearest or memory is None:
        return Example(source)
    neighbor = nearest[0]
    start = encode(neighbor.target) if neighbor.score >= model.biases.min_similarity else EMPTY
    if model.recipe != "improved":
        return Example(source, start)
    hints = find_hints(memory, text, nearest, without)
    targets = [encode(hint.target) if hint else () for hint in hints]
    return Example(source, start, encode(neighbor.source), targets, [hint.score if hint else 0.0 for hint in hints])
