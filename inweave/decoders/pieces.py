"""Translating a text of several lines, columns or many sentences in pieces."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace

from inweave.decoders.results import KINDS, Translation
from inweave.decoders.sentences import sentence_ends

_WRAP = r"(?<=[\w,]) ?\n *(?=[a-z])"  # a line break inside a sentence
_BREAK = re.compile(rf"{_WRAP}|(\s*[\n\t]\s*|\s{{3,}})")


def split(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Pieces that join to the text. One that does not fit is cut into its sentences."""
    ends = [found.end() for found in _BREAK.finditer(text.rstrip()) if found[1] and found.start()]
    lines = _cut(text, ends)
    return [piece for line in lines for piece in ([line] if fits(line) else _cut(line, sentence_ends(line)[:-1]))]


def _cut(text: str, ends: list[int]) -> list[str]:
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def unwrapped(text: str) -> str:
    return re.sub(_WRAP, " ", text) if "\n" in text else text


def laid_out(source: str, text: str, stored: bool) -> str:
    """With the white space around the source, and wrapped as it is, unless a translator has seen to that."""
    lines = source.strip().split("\n")
    if len(lines) > 1 and not stored:
        indent = lines[1][: -len(lines[1].lstrip())]
        options = {"subsequent_indent": indent, "break_long_words": False, "break_on_hyphens": False}
        text = textwrap.fill(text, max(*map(len, lines), 20), **options)  # type: ignore[arg-type]
    return source[: len(source) - len(source.lstrip())] + text + source[len(source.rstrip()) :]


def joined(source: str, parts: Sequence[Translation]) -> Translation:
    """The whole is as trustworthy as its least certain piece, whose match it shows."""
    if len(parts) == 1:
        return parts[0]
    weakest = max(parts, key=lambda part: (KINDS.index(part.kind), -(part.neighbor.similarity if part.neighbor else 0)))
    return replace(
        weakest,
        source=source,
        text="".join(part.text for part in parts),
        iterations=max(part.iterations for part in parts),
        flags=list(dict.fromkeys(flag for part in parts for flag in part.flags)),
        trace=[edits for part in parts for edits in part.trace],
        tokens=sum(part.tokens for part in parts),
        alternatives=[],
        kind="edited" if weakest.kind == "exact" else weakest.kind,
    )
