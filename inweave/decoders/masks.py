"""Stand-ins for what a pretrained model would mangle: placeholders, tags, options, and characters that it lacks."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import regex

from inweave.decoders.literals import Literal, find_literals, unnumbered
from inweave.models.codecs import Codec

_LETTERS = "ZXYQWVK"  # a stand-in is a letter and a number. On dev, T5 copies Z best
_MNEMONIC = regex.compile(r"(?<=(?<![\w&])\p{Lu}?)[_&](?=\p{L}{2,}\b(?![;(]))")  # as in "_Open" and "E&xit"
_PIECE = regex.compile(r"[\p{L}\p{M}\d]+|\S")


class _Span(NamedTuple):
    text: str
    glued: tuple[bool, bool]  # whether a space was added before it, and after


def writable(codec: Codec) -> Callable[[str], bool]:
    """Whether a character comes back from the model's vocabulary as it went in."""

    @functools.cache
    def known(character: str) -> bool:
        return codec.unknown is None or codec.decode(codec.target(f"a{character}a")) == f"a{character}a"

    return known


def _protected(text: str, known: Callable[[str], bool]) -> list[Literal]:
    spans = [x for x in find_literals(text) if x.kind != "number" and (x.kind != "symbol" or not known(x.text))]
    if not all(map(known, set("".join(text.split())))):
        taken = {i for span in spans for i in range(span.start, span.end)}
        bare = "".join(" " if i in taken else character for i, character in enumerate(text))
        spans += [Literal("word", x[0], *x.span()) for x in _PIECE.finditer(bare) if not all(map(known, x[0]))]
    return sorted(spans, key=lambda span: span.start)


def _peeled(text: str, spans: list[Literal]) -> tuple[int, int, list[Literal]]:
    """The stretch between the tags and lone marks at the text's edges, and the spans inside it."""
    start, end, spans = 0, len(text), list(spans)
    outer = lambda span: span.kind in ("tag", "symbol") or (span.kind == "word" and not span.text[0].isalnum())  # noqa: E731
    while spans and outer(spans[-1]) and not text[spans[-1].end : end].strip():
        end = len(text[: spans.pop().start].rstrip())
    while spans and outer(spans[0]) and not text[start : spans[0].start].strip():
        start = len(text) - len(text[spans.pop(0).end :].lstrip())
    return start, max(start, end), spans


class Masked:
    """A source with numbered stand-ins. A neighbor's get the same numbers in the same order."""

    def __init__(self, text: str, known: Callable[[str], bool], enabled: bool = True) -> None:
        self._known, self._enabled = known, enabled
        self._letter = next((x for x in _LETTERS if not regex.search(rf"{x} ?\d", text)), _LETTERS[0])
        self._spans: dict[int, _Span] = {}
        marks = list(_MNEMONIC.finditer(text)) if enabled and len(text) < 80 else []
        self._mnemonic = text[marks[0].start() :][:2] if len(marks) == 1 else ""
        text = _MNEMONIC.sub("", text) if self._mnemonic else text
        start, end, self._own = _peeled(text, self._find(text))
        self._edges = text[:start], text[end:]
        self.text = self._masked(text, start, end, self._own, list(range(1, len(self._own) + 1)), self._spans)

    def _find(self, text: str) -> list[Literal]:
        return _protected(text, self._known) if self._enabled else []

    def _masked(
        self, text: str, start: int, end: int, spans: list[Literal], numbers: list[int], into: dict[int, _Span]
    ) -> str:
        masked = ""
        for span, number in zip(spans, numbers, strict=True):
            masked += text[start : span.start]
            glued = masked[-1:].isalnum(), text[span.end : span.end + 1].isalnum()
            masked += " " * glued[0] + f"{self._letter}{number}" + " " * glued[1]
            into[number], start = _Span(span.text, glued), span.end
        return masked + text[start:end]

    def neighbor(self, source: str, target: str) -> tuple[str, str]:
        """What only its target has gets further numbers, so that it too can be written."""
        if self._enabled and len(marks := _MNEMONIC.findall(source)) == 1:
            source, target = _MNEMONIC.sub("", source), target.replace(marks[0], "", 1)
        start, end, spans = _peeled(source, self._find(source))
        masked, unclaimed = (
            self._masked(source, start, end, spans, list(range(1, len(spans) + 1)), {}),
            dict(enumerate(spans, 1)),
        )
        start, end, written = _peeled(target, self._find(target))
        numbers: list[int] = []
        added = {}
        for span, plain in zip(written, unnumbered(spans, written), strict=True):
            same = [number for number, other in unclaimed.items() if other.text in (span.text, plain.text)]
            position = regex.match(r"%(\d+)\$", span.text)
            number = int(position[1]) if position and int(position[1]) in same else same[0] if same else None
            if number is None:
                number = max([len(spans), *self._spans, *numbers]) + 1
                added[number] = span
            unclaimed.pop(number, None)
            numbers.append(number)
        found: dict[int, _Span] = {}
        text = self._masked(target, start, end, written, numbers, found)
        self._spans.update((number, found[number]) for number, span in added.items() if span.kind == "word")
        return masked, text

    def restored(self, output: str) -> tuple[str, list[str]]:
        """The output with the real spans, and flags. Lost words go at the end; lost literals are for `repair`."""
        if self._mnemonic:  # before the same letter if there is one, or else before the first
            letters = list(regex.finditer(r"\p{L}(?! ?\d)", output))
            same = [x for x in letters if x[0].lower() == self._mnemonic[1].lower()]
            place = (same or letters)[0].start() if letters else 0
            output = output[:place] + self._mnemonic[0] + output[place:]
        pieces = regex.split(rf"{self._letter} ?(\d{{1,3}})(?!\d)", output) if self._enabled else [output]
        output, seen = pieces[0], []
        for number, rest in zip(map(int, pieces[1::2]), pieces[2::2], strict=True):
            if number not in self._spans or number in seen:
                output = (output.removesuffix(" ") if rest[:1] in " .,:" else output) + rest
                continue
            seen.append(number)
            text, (before, after) = self._spans[number]
            output = (
                (output.removesuffix(" ") if before else output) + text + (rest.removeprefix(" ") if after else rest)
            )
        lost = [span.text for number, span in enumerate(self._own, 1) if number not in seen and span.kind == "word"]
        order = [n for n in seen if n <= len(self._own) and regex.match(r"%(?!\d+\$|[%(])|\{\}", self._own[n - 1].text)]
        flags = ["characters guessed"] * bool(lost) + ["placeholders reordered"] * (order != sorted(order))
        return self._edges[0] + " ".join([output.strip(), *lost]).strip() + self._edges[1], flags
