"""Reasons to distrust a translation, and the choice among several."""

from collections import Counter
from collections.abc import Sequence

import regex

from inweave.decoders.literals import mismatches
from inweave.models.spelling import Spelling, spelled

DISTANT = 0.4  # similarity below which a match says little about the sentence
_REPEAT = regex.compile(r"(?i)\b(\p{L}{2,}(?: \p{L}+){0,3})[ -]\1\b")
_ORDER = 4


def flags_for(source: str, text: str, stored: Sequence[str], spelling: Spelling | None) -> list[str]:
    """`stored` has translators' sentences, whose words and repetitions are taken to be right."""
    if not text.strip() or (any(map(str.isalnum, source)) and not any(map(str.isalnum, text))):
        return ["blank"]
    flags, known = mismatches(source, text), "\n".join([source, *stored])
    if not _REPEAT.search(source) and any(found[0] not in known for found in _REPEAT.finditer(text)):
        flags.append("repeated words")
    broken = "\ufffd" in text and "\ufffd" not in known
    if spelling is not None and not broken:
        suspects = [word for word in spelled(text) if not spelling.accepts(word, ())]
        also = set(spelled(known)) if suspects else ()
        broken = not all(spelling.accepts(word, also) for word in suspects)
    return flags + ["broken word"] * broken


def _grams(text: str) -> Counter[str]:
    return Counter(text[i : i + _ORDER] for i in range(len(text) - _ORDER + 1))


def pick(texts: Sequence[str], faults: Sequence[int]) -> int:
    """The result that agrees most with the others, less a cost for faults. Earlier matches count for more."""
    grams = list(map(_grams, texts))

    def worth(i: int) -> float:
        shared = [
            2 * (grams[i] & other).total() / max(grams[i].total() + other.total(), 1) for other in grams
        ]
        votes = [1 / (rank + 2) for rank in range(len(grams))]
        return (
            sum(vote * share for vote, share in zip(votes, shared, strict=True)) / sum(votes)
            - 0.1 * faults[i]
        )

    return max(range(len(texts)), key=worth)
