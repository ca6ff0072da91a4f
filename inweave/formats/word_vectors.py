"""Word vectors in GloVe's text format: on each line a word, then its numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from inweave.errors import InweaveError
from inweave.formats.text import read_lines


class WordVectors:
    """A line is parsed only when its word is asked for."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, read_lines(path)
        self._places = {line.partition(" ")[0]: i for i, line in enumerate(self._lines) if line.count(" ") > 1}
        if not self._places:
            raise InweaveError(f"{path}: no word vectors found")
        self._width = len(self._lines[min(self._places.values())].split()) - 1

    def of(self, words: Sequence[str]) -> np.ndarray:
        """float32 [words, width]; zeros for a word that the file lacks."""
        table = np.zeros((len(words), self._width), np.float32)
        for row, word in zip(table, words, strict=True):
            if (place := self._places.get(word)) is not None:
                try:
                    row[:] = self._lines[place].split()[1:]
                except ValueError:
                    raise InweaveError(f"{self._path}, line {place + 1}: expected {self._width} numbers") from None
        return table
