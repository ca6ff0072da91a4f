"""The words that a model saw in training, kept as hashes, to tell a real word from a broken one."""

import zlib
from collections.abc import Container, Iterable

import numpy as np
import regex

from inweave.retrieval.words import UNSPACED

_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{UNSPACED}]]{{3,}}")
_PART = 4  # letters in the shortest part of a compound
_LONGEST = 64


def spelled(text: str) -> list[str]:
    """The lower-cased words of three letters or more, in scripts that have spelling."""
    return _WORD.findall(text.lower())


def _hash(word: str) -> int:
    return zlib.crc32(word.encode()) >> 1


class Spelling:
    def __init__(self, hashes: np.ndarray) -> None:
        self.hashes = hashes
        self._known = set(hashes.tolist())

    @classmethod
    def of(cls, texts: Iterable[str], earlier: "Spelling | None" = None) -> "Spelling":
        hashes = {_hash(word) for text in texts for word in spelled(text)} | (earlier._known if earlier else set())
        return cls(np.array(sorted(hashes), np.int32))

    def accepts(self, word: str, also: Container[str]) -> bool:
        """Whether the word is known or in `also`, or is a compound of such words, with or without a linking s."""
        if word in also or _hash(word) in self._known:
            return True
        if len(word) > _LONGEST:
            return False
        starts = {0}
        for end in range(_PART, len(word) + 1):
            parts = (word[start:end] for start in starts if end - start >= _PART)
            if any(part in also or _hash(part) in self._known for part in parts):
                starts |= {end, end + (word[end : end + 1] == "s")}
        return len(word) in starts
