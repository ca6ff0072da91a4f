"""Sentence boundaries by NLTK's Punkt, with built-in English word lists so that nothing is downloaded."""

import functools
import re
from typing import Any

_ABBREVIATIONS = (
    "mr mrs ms dr prof sr jr st mt ft gen col lt sgt capt rev gov sen rep inc corp co ltd bros ave blvd rd dept vs "
    "jan feb aug sept oct nov dec approx e.g i.e a.m p.m u.s u.k u.n u.s.a d.c l.a n.y ph.d t.v lb lbs oz"
)
# A capital on one of these ends the sentence even after an abbreviation.
_STARTERS = "the he she it they we i but and then this that there when after however in so his her"
_MARK = re.compile(r"[.?!]\S*\s+\S*\w")


@functools.cache
def _punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types, parameters.sent_starters = set(_ABBREVIATIONS.split()), set(_STARTERS.split())
    return PunktSentenceTokenizer(parameters)


def _spans(text: str) -> list[tuple[int, int]]:
    if re.search("[.?!]", text):
        return list(_punkt().span_tokenize(text))
    return [(0, len(text.rstrip()))] if text.strip() else []


def split_sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text)]


def first_boundary(text: str, complete: bool) -> int | None:
    """Where the first sentence ends, if another follows it.

    Unless the text is `complete`, a boundary counts only once no continuation can move it: a word
    has begun after it, and the outcome does not hang on how that word ends.
    """
    if not complete and not _MARK.search(text):
        return None
    spans = _spans(text)
    if len(spans) < 2:
        return None
    end = spans[0][1]
    if complete or (re.search(r"\s\S*\w", text[end:]) and first_boundary(text + "zz", complete=True) == end):
        return end
    return None
