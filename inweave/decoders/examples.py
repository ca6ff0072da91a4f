"""Turning a sentence and its matches into a model's input, the same way in training and in use."""

from collections.abc import Callable, Sequence

from inweave.models.checkpoint import TranslationModel
from inweave.models.inputs import EMPTY, Example, Ids
from inweave.models.vocabulary import PLACEHOLDER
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
    """`nearest` has the neighbor first, with edit similarities as scores. `encode` replaces the vocabularies.

    A neighbor past the model's length is not used, which leaves `similarities` empty.
    """
    source = (encode or model.source_vocabulary.encode)(text)
    if not nearest or memory is None:
        return Example(source)
    encode = encode or model.vocabulary.encode
    start, neighbor_source = without_unknown(encode(nearest[0].target)), encode(nearest[0].source)
    if max(len(start), len(neighbor_source)) > model.network.architecture.max_length:
        return Example(source)
    if model.recipe != "improved":
        return Example(source, start, similarities=[nearest[0].score])
    hints = find_hints(memory, text, nearest, without)
    targets = [start, *(encode(hint.target) if hint else () for hint in hints[1:])]
    return Example(source, start, neighbor_source, targets, [hint.score if hint else 0.0 for hint in hints])


def without_unknown(ids: Ids) -> Ids:
    """A fairseq dictionary's <unk> is also its placeholder, so a first state must not hold one."""
    return [token for token in ids if token != PLACEHOLDER] if PLACEHOLDER in ids else ids


def unless_distant(example: Example, min_similarity: float) -> Example:
    """Start from nothing if the neighbor is less similar than this."""
    distant = example.similarities and example.similarities[0] < min_similarity
    return example._replace(start=EMPTY) if distant else example
