"""RP and OP: how much a text repeats itself, and how much it copies from around the gap."""

from inweave.retrieval.words import words


def _trigrams(text: str) -> list[tuple[str, str, str]]:
    found = words(text)
    return list(zip(found, found[1:], found[2:], strict=False))


def repetition(text: str) -> float:
    """The percentage of the text's word 3-grams that occurred earlier in it."""
    own = _trigrams(text)
    return 100 * (len(own) - len(set(own))) / max(len(own), 1)


def overlap(text: str, left: str, right: str) -> float:
    """The percentage of the text's word 3-grams that occur in the left or the right text."""
    own, around = _trigrams(text), {*_trigrams(left), *_trigrams(right)}
    return 100 * sum(gram in around for gram in own) / max(len(own), 1)
