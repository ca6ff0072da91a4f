"""A translation as callers get it, made from a model's output: repaired, flagged and traced."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from inweave.decoders import literals, review
from inweave.decoders.editing import Decoded
from inweave.decoders.trace import Edits, edits_of
from inweave.formats.document import Filling
from inweave.models.checkpoint import TranslationModel
from inweave.models.inputs import Example
from inweave.models.vocabulary import PLACEHOLDER
from inweave.retrieval.hints import NEAREST
from inweave.retrieval.memory import Match

KINDS = ("blank", "exact", "copied", "edited", "machine")  # where a result comes from, the surest first


class Neighbor(NamedTuple):
    source: str
    target: str
    similarity: float


@dataclass
class Translation:
    source: str
    text: str
    neighbor: Neighbor | None = None
    iterations: int = 0  # rounds of editing, or left-to-right steps
    flags: list[str] = field(default_factory=list)  # reasons to distrust it
    trace: list[Edits] = field(default_factory=list)
    tokens: int = 0  # that the model ended with
    passes: int = 0  # of the decoder
    alternatives: list[str] = field(default_factory=list)  # the edits of the other neighbors, best first
    kind: str = "edited"  # one of KINDS


class Attempt(NamedTuple):
    """One run of a model on a sentence."""

    text: str
    draft: str | None
    nearest: Sequence[Match] | None  # the one being edited first; None if the method takes no neighbor
    example: Example


def finished(model: TranslationModel, attempt: Attempt, decoded: Decoded, repair: bool) -> tuple[float, Translation]:
    """The result, after its promise among the edits of the sentence's other matches."""
    text, draft, _, example = attempt
    nearest, vocabulary = attempt.nearest or (), model.vocabulary
    written, flags = vocabulary.decode(decoded.tokens).strip(), list(decoded.flags)
    if model.from_fairseq:
        ids = [*example.source, *decoded.tokens, *vocabulary.encode(nearest[0].target if nearest else "")]
        flags += ["blank"] * (not written) + ["unknown word"] * (PLACEHOLDER in ids)
    else:
        if repair:
            written, guesses = literals.repair(text, written, *(nearest[0][:2] if nearest else ()))
            flags += guesses
        stored = [draft or "", *(match.target for match in nearest), *map(vocabulary.decode, example.hints[NEAREST:])]
        flags += review.flags_for(text, written, stored, model.spelling)
    promise = review.promise(decoded, nearest[0].score if nearest else 0.0, len(flags))
    if attempt.nearest is not None and draft is None:
        flags += review.distance(nearest) + ["match too long"] * bool(nearest and not example.similarities)
    if not flags and model.recipe == "improved" and review.doubt(decoded) > review.DOUBTFUL:
        flags.append("low confidence")
    trace = [edits_of(round, vocabulary) for round in decoded.rounds]
    neighbor, size = Neighbor(*nearest[0]) if nearest else None, len(decoded.tokens) - 2
    kind = "edited" if nearest or draft else "machine"
    result = Translation(text, written, neighbor, decoded.iterations, flags, trace, size, decoded.passes, kind=kind)
    return promise, result


def filling(result: Translation) -> Filling:
    """A result as a document takes it. Only an exact match with the source's literals needs no review."""
    flags = result.flags if result.kind != "exact" else literals.mismatches(result.source, result.text)
    note = {"exact": "exact match", "machine": "machine translation"}.get(result.kind, result.kind)
    if result.neighbor and result.kind != "exact":
        note += f"; {result.neighbor.similarity:.0%} match: {result.neighbor.source}"
    return Filling(
        result.text, note + f"; flags: {', '.join(flags)}" * bool(flags), result.kind != "exact" or bool(flags)
    )
