"""RP and OP: how much a text repeats itself, and how much it copies from around the gap."""

import functools

from inweave.retrieval.words import words


def _trigrams(text: str) -> list[tuple[str, str, str]]:
    found = words(text)
    return list(zip(found, found[1:], found[2:], strict=False))


def repetition(text: str) -> float:
    """The percentage of the text's word 3-grams that occurred earlier in it."""
    own = _trigrams(text)
    return 100 * (len(own) - len(set(own))) / max(len(own), 1)


@functools.lru_cache(64)
def _known(text: str) -> frozenset[tuple[str, str, str]]:
    return frozenset(_trigrams(text))


def overlap(text: str, left: str, right: str) -> float:
    """The percentage of the text's word 3-grams that occur in the left or the right text."""
    own, before, after = _trigrams(text), _known(left), _known(right)
    return 100 * sum(gram in before or gram in after for gram in own) / max(len(own), 1)
