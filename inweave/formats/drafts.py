"""A document with gaps marked `[...]`."""

import re
from collections.abc import Sequence
from itertools import accumulate

from inweave.formats.text import plain_text

GAP = re.compile(r"\[(?:\.\.\.|…|\. \. \.)\](?!\()")  # but not a Markdown link
LEFT, RIGHT = 1200, 300  # characters that a gap sees


class Draft:
    def __init__(self, text: str) -> None:
        self._parts = GAP.split(text)
        self._plain = list(map(plain_text, self._parts))
        self.lines = list(accumulate((part.count("\n") for part in self._plain[:-1]), initial=1))[1:]  # of the gaps

    def around(self, middles: Sequence[str]) -> tuple[str, str, bool, bool]:
        """The text before and after the next gap, whether it ends inside a sentence, and whether it begins so."""
        index = len(middles)
        left, right = self._plain[index][-2 * LEFT :], self._plain[index + 1]
        while index and len(left) <= LEFT:
            index -= 1
            left = self._plain[index][-2 * LEFT :] + middles[index] + left
        if len(left) > LEFT:  # from a sentence's beginning, if one is near
            left = re.sub(r"(?s)^(?:.{0,300}?(?:[.!?]\s|[。\n])|\S{0,30}\s)", "", left[-LEFT:])
        right = right[:RIGHT].rpartition(" ")[0] or right[:RIGHT] if len(right) > RIGHT else right
        # A line break inside a paragraph only wraps it, and one that a model is not allowed to write would be missed.
        left, right = (
            re.sub(r"(?<=[\w,.;]) ?\n(?=[a-z])|(?<=[a-z,]) ?\n(?=\w|\Z)", " ", side) for side in (left, right)
        )
        first = right.lstrip()[:1]
        phrase = first.islower() or (first != "" and first in ",;:.!?、。" and bool(left.strip()))
        return left, right, phrase, bool(re.search(r"[\w,] *\Z", left[-100:]))

    def filled(self, middles: Sequence[str]) -> str:
        return "".join(part + middle for part, middle in zip(self._parts, [*middles, ""], strict=True))
