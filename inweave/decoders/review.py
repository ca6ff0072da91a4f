"""Reasons to distrust a translation, and the choice among several."""

import math
from collections.abc import Sequence

import regex

from inweave.decoders.editing import Decoded
from inweave.decoders.literals import mismatches
from inweave.models.spelling import Spelling, spelled
from inweave.retrieval.memory import Match, Memory

DISTANT = 0.4  # similarity below which a match says little about the sentence
CLOSE = 0.6
DOUBTFUL = 0.15  # on dev, otherwise unflagged results average chrF 57 above this doubt, and 86 below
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


def distance(nearest: Sequence[Match]) -> list[str]:
    return ["no match"] if not nearest else ["distant match"] * (nearest[0].score < DISTANT)


def editing_threshold(memory: Memory, spelling: Spelling) -> float:
    """The similarity from which an editor beats guided decoding, by the share of the memory's words that are new to it.

    The bundled one knows nearly all words of the text that it was trained on, 95% of other software's, and 80% of law.
    """
    words = [word for _, target in memory.sample(200) for word in spelled(target[:1000])]
    unknown = (sum(not spelling.accepts(word, ()) for word in words) + 3) / (len(words) + 50)  # few words prove little
    return 0.2 if unknown < 0.005 else CLOSE if unknown < 0.1 else math.inf


def doubt(decoded: Decoded) -> float:
    """Per token. These weights and those of `promise` were fitted on the l10n dev set."""
    return (decoded.doubt.missing + 0.15 * decoded.doubt.wrong + 0.4 * decoded.doubt.surprise) / len(decoded.tokens)


def promise(decoded: Decoded, similarity: float, faults: int) -> float:
    """Ranks the edits of several matches without a reference."""
    return 0.15 * similarity - doubt(decoded) - 0.02 * faults
