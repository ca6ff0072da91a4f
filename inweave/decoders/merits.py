"""What can be said for and against a candidate sentence without a model."""

import re
from collections.abc import Sequence

from inweave.decoders.exemplars import told
from inweave.decoders.keywords import keywords
from inweave.decoders.overlap import overlap
from inweave.formats.stories import Exemplar
from inweave.retrieval.words import edit_similarity, longest_subsequence, words

MAX_OVERLAP = 25  # OP of one sentence
NEAR_COPY = 0.65  # edit similarity to either side
_NEAR = 96  # words on each side of the gap


def copies(text: str, left: str, right: str) -> bool:
    own, before, after = words(text), words(left)[-_NEAR:], words(right)[:_NEAR]
    sides = before[-len(own) :], after[: len(own)], before, after
    return overlap(text, left, right) > MAX_OVERLAP or any(edit_similarity(own, side) >= NEAR_COPY for side in sides)


def names_in(examples: Sequence[Exemplar]) -> frozenset[str]:
    """Words that are always capitalized. One that many middles alone have is their style, not a name."""
    text, around = told(examples), " ".join(f"{left} {right}" for left, _, right in examples)
    capitalized = (x for x in keywords(text) if x[0].isupper() and not re.search(rf"\b{x.lower()}\b", text))
    return frozenset(x for x in capitalized if x in around or text.count(x) == 1)


def leaks(text: str, given: str, examples: str, names: frozenset[str]) -> bool:
    """Whether it has a name that only the examples have, or is mostly their words."""
    new = set(re.findall(r"\w+", text)) - set(re.findall(r"\w+", given))
    return bool(new & names) or overlap(text, examples, "") > 50


def agreement(texts: Sequence[str]) -> dict[str, float]:
    """The mean share of words that each text has in common with the others, in order."""
    split = {text: words(text) for text in texts}
    totals = {
        text: sum(2 * longest_subsequence(own, split[x]) / max(len(own) + len(split[x]), 1) for x in texts)
        for text, own in split.items()
    }
    return {text: (total - 1) / max(len(texts) - 1, 1) for text, total in totals.items()}
