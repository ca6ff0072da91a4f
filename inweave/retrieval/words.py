"""Words, and similarities between sentences."""

import functools
import importlib
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from types import ModuleType

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[^\W{UNSPACED}]+|\S")
_ASCII_WORD = re.compile(r"\w+|\S")  # the same on ASCII text, and three times as fast
_BIGRAM = regex.compile(rf"[{UNSPACED}]{{2}}")


def words(text: str) -> list[str]:
    """Lower-cased words and punctuation marks. In a script without spaces each character is a word."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


def terms(text: str) -> list[str]:
    """What TF-IDF counts: words, and character pairs in scripts without spaces."""
    return words(text) if text.isascii() else words(text) + _BIGRAM.findall(text, overlapped=True)


@functools.cache
def _distances() -> ModuleType:
    """Imported on first use: the models and the paper's retrievers run without rapidfuzz."""
    return importlib.import_module("rapidfuzz.distance")


def edit_similarity(a: Sequence[str], b: Sequence[str]) -> float:
    """One minus the Levenshtein distance over the longer length."""
    return _distances().Levenshtein.normalized_similarity(a, b)


def longest_substring(a: Sequence[str], b: Sequence[str]) -> float:
    return SequenceMatcher(None, a, b, autojunk=False).find_longest_match().size


def longest_subsequence(a: Sequence[str], b: Sequence[str]) -> float:
    return _distances().LCSseq.similarity(a, b)


def word_similarity(a: str, b: str) -> float:
    """Edit similarity without punctuation, by which "Open..." and "Quit..." would be close."""
    return edit_similarity(*([word for word in words(text) if word[-1].isalnum()] for text in (a, b)))
