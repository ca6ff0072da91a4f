"""Sentence boundaries by NLTK's Punkt, with built-in English word lists so that nothing is downloaded."""

import functools
import re
from collections.abc import Iterable
from typing import Any

_ABBREVIATIONS = (
    "mr mrs ms dr prof sr jr st mt ft gen col lt sgt capt rev gov sen rep inc corp co ltd bros ave blvd rd dept vs "
    "jan feb aug sept oct nov dec approx e.g i.e a.m p.m u.s u.k u.n u.s.a d.c l.a n.y ph.d t.v lb lbs oz"
)
# A capital on one of these ends the sentence even after an abbreviation.
_STARTERS = "the he she it they we i but and then this that there when after however in so his her"
_MARK = re.compile(r"[.?!]\S*\s+\S*\w|[。！？｡]")
_PLAIN = re.compile(r"([^.?!。！？｡]*\s)?([A-Za-z]{2,})[.?!](?=\s+[\"“]?[A-Za-z])")
_UNSPACED_END = re.compile(r"[。！？｡]+[」』）】》”’]*")  # Chinese and Japanese put no space after it
_UNSPACED_START = re.compile(r"[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_END = re.compile(r"(\S*?)([.?!]+)[\"”’')\]]*$")


@functools.cache
def _punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types, parameters.sent_starters = set(_ABBREVIATIONS.split()), set(_STARTERS.split())
    return PunktSentenceTokenizer(parameters)


def _spans(text: str) -> list[tuple[int, int]]:
    ends, spans = [found.end() for found in _UNSPACED_END.finditer(text)], []
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        part = text[start:end]
        if re.search("[.?!]", part):
            spans += [(start + a, start + b) for a, b in _punkt().span_tokenize(part)]
        elif part.strip():
            spans.append((start, start + len(part.rstrip())))
    return spans


def sentence_ends(text: str) -> list[int]:
    return [end for _, end in _spans(text)]


def plainly_ends(text: str) -> bool:
    """Whether the text stops at a sentence's end that needs no look at what follows, as "Dr." and "$4." do."""
    if _UNSPACED_END.search(text[-1:]):
        return True
    found = _END.search(text.rpartition(" ")[2])
    word = found[1].lower().lstrip('("“') if found else ""
    doubtful = len(word) < 2 or word[-1].isdigit() or word in _ABBREVIATIONS.split()
    return found is not None and (found[2] != "." or not doubtful)


def split_sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text)]


def first_boundary(text: str, complete: bool) -> int | None:
    """Where the first sentence ends, if another follows it.

    Unless the text is `complete`, a boundary counts only once no continuation can move it: a word
    has begun after it, and the outcome does not hang on how that word ends.
    """
    if not complete and not _MARK.search(text):
        return None
    if (plain := _PLAIN.match(text)) and plain[2].lower() not in _ABBREVIATIONS.split():
        return plain.end()  # as Punkt would say, and importing NLTK takes longer than a story
    spans = _spans(text)
    if len(spans) < 2:
        return None
    end = spans[0][1]
    if complete or (_UNSPACED_END.search(text[:end]) and re.search(r"\w", text[end:])):
        return end
    if re.search(r"\s\S*\w", text[end:]) and first_boundary(text + "zz", complete=True) == end:
        return end
    return None


def space_before(text: str) -> str:
    """What separates this text from the sentence before it."""
    return "" if _UNSPACED_START.match(text) else " "


def join_sentences(sentences: Iterable[str]) -> str:
    return "".join(space_before(sentence) + sentence for sentence in sentences if sentence).strip()
