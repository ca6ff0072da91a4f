"""The matches that the default editor reads: the nearest ones, and others for the words those lack."""

from collections.abc import Sequence

from inweave.retrieval.memory import Match, Memory
from inweave.retrieval.words import edit_similarity, words

NEAREST, GLOSSES = 3, 3
HINTS = NEAREST + GLOSSES


def find_nearest(
    memory: Memory, text: str, k: int, retriever: str, reference: str | None = None, without: str | None = None
) -> list[Match]:
    """The retriever's best k, each scored by its source's edit similarity to the text.

    With a `reference`, the targets are searched for it instead: the paper's ORACLE query.
    """
    if reference is None:
        matches = memory.search(text, k, retriever, without)
        if retriever == "tfidf-edit":
            return matches
    else:
        found = memory.reversed.search(reference, k + (without is not None), retriever)
        matches = [Match(target, source, 0.0) for source, target, _ in found if target != without][:k]
    query = words(text)
    return [match._replace(score=edit_similarity(query, words(match.source))) for match in matches]


def find_hints(memory: Memory, text: str, nearest: Sequence[Match], without: str | None = None) -> list[Match | None]:
    """HINTS places: the first of `nearest`, then the best match for the words not yet seen, and so on."""
    if not nearest:
        return []
    hints: list[Match | None] = [*nearest[:NEAREST], *[None] * (NEAREST - len(nearest))]
    unseen, last = words(text), nearest[0]
    for _ in range(GLOSSES):
        known = set(words(last.source))
        unseen = [word for word in unseen if word not in known]
        found = memory.search(" ".join(unseen), 1, "tfidf", without) if unseen else []
        if not found:
            break
        last = found[0]
        hints.append(last)
    return hints
