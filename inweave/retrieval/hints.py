"""The matches that the default editor reads: the nearest ones, and others for the words those lack."""

from collections.abc import Sequence

from inweave.retrieval.memory import Match, Memory
from inweave.retrieval.words import edit_similarity, words

NEAREST, GLOSSES = 3, 3
HINTS = NEAREST + GLOSSES


def with_similarity(text: str, matches: Sequence[Match]) -> list[Match]:
    """The matches with edit similarity as their score, whatever found them."""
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
