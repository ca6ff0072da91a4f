"""A round of editing as text."""

from itertools import groupby

from inweave.decoders.editing import Round
from inweave.models.vocabulary import EOS, Vocabulary

Edits = list[tuple[str, str]]  # keep, delete or insert; and the text, with its leading space


def edits_of(round: Round, vocabulary: Vocabulary) -> Edits:
    """In reading order, each deletion before the insertion that takes its place."""
    marked, before = [], list(zip(round.before, round.deleted, strict=True))[::-1]
    for token, inserted in zip(round.after, round.inserted, strict=True):
        while before and before[-1][1]:
            marked.append(("delete", before.pop()[0]))
        marked.append(("insert" if inserted else "keep", token))
        if not inserted:
            before.pop()
    edits = []
    for kind, run in groupby((item for item in marked if item[1] > EOS), key=lambda item: item[0]):
        tokens = [token for _, token in run]
        edits.append((kind, " " * vocabulary.piece(tokens[0]).startswith(" ") + vocabulary.decode(tokens)))
    return edits
