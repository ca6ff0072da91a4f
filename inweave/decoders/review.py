"""Reasons to distrust a translation, and the choice among several."""

from collections.abc import Sequence

import regex

from inweave.decoders.editing import Decoded
from inweave.decoders.literals import mismatches
from inweave.models.spelling import Spelling, spelled

DISTANT = 0.4  # similarity below which a match says little about the sentence
_REPEAT = regex.compile(r"(?i)\b(\p{L}{2,}(?: \p{L}+){0,3})[ -]\1\b")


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


def promise(decoded: Decoded, similarity: float, faults: int) -> float:
    """Ranks the edits of several matches without a reference. The weights were fitted on the l10n dev set."""
    doubt = decoded.doubt
    return (
        0.2 * similarity
        - (doubt.missing + 0.3 * doubt.wrong + 0.2 * doubt.surprise) / len(decoded.tokens)
        - 0.02 * faults
    )
