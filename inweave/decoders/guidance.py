"""Guided decoding from text to text: stand-ins before it, and repairs and flags after."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import regex

from inweave.decoders import literals, review
from inweave.decoders.bonus import Guide
from inweave.decoders.guided import Sentence, decode_guided
from inweave.decoders.masks import Masked, writable
from inweave.decoders.results import Neighbor, Translation
from inweave.models.stepwise import Stepwise
from inweave.retrieval.memory import Match
from inweave.retrieval.words import word_similarity

_SHORT = 0.6  # of the source's tokens, below which a part of it has likely been dropped
# Only counted, in any language: `sentences` knows English abbreviations alone, and is slow to import.
_BOUNDARY = regex.compile(r"(?<=\w\w\W?)[.!?]\s+\p{Lu}|[。！？].")
_DRAFT = 0.75  # the similarity that a user's draft counts as


class Item(NamedTuple):
    text: str
    nearest: Sequence[Match] | None  # the matches that guide it; None if the method takes none
    draft: str | None = None


class GuidedModel:
    def __init__(self, model: Stepwise, strength: float = 1.0, drafting: bool = True, repair: bool = True) -> None:
        self.model, self.strength, self.drafting, self.repair = model, strength, drafting, repair
        self._known = writable(model.codec)
        self._masking = repair and model.codec.unknown is not None
        self.size = functools.lru_cache(4096)(self._size)  # a text is measured when it is cut, checked and planned

    def _size(self, text: str) -> tuple[int, int]:
        """The text's tokens, and the most that the model takes."""
        masked = Masked(text, self._known, self._masking)
        return len(self.model.codec.source(masked.text)), self.model.stepper.max_length

    def translate(self, items: Sequence[Item], batch_size: int) -> list[Translation]:
        masks = [Masked(item.text, self._known, self._masking) for item in items]
        sentences = list(map(self._sentence, masks, items))
        ordered = sorted(
            (x for x, mask in zip(sentences, masks, strict=True) if mask.text), key=lambda x: len(x.source)
        )
        for first in range(0, len(ordered), batch_size):
            decode_guided(self.model, ordered[first : first + batch_size], self.strength, self.drafting)
        return list(map(self._result, items, masks, sentences))

    def _sentence(self, mask: Masked, item: Item) -> Sentence:
        codec, guides = self.model.codec, []
        most = self.model.stepper.max_length - len(codec.start)
        for match in item.nearest or () if item.draft is None else [Match(item.text, item.draft, _DRAFT)]:
            source, target = mask.neighbor(match.source, match.target)
            similarity = min(match.score, word_similarity(item.text, match.source) + 0.1)
            guide = Guide(codec.source(source), [*codec.target(target), codec.end], similarity, item.draft is None)
            guides += [guide] * (max(len(guide.source), len(guide.target)) <= most)
        tokens = codec.source(mask.text)
        return Sentence(tokens, guides, min(3 * len(tokens) + 20, most))

    def _result(self, item: Item, mask: Masked, sentence: Sentence) -> Translation:
        (text, nearest, draft), codec, matches = item, self.model.codec, item.nearest or ()
        written, flags = mask.restored(codec.decode(sentence.written))
        if self.repair:
            written, guesses = literals.repair(text, written, *(matches[0][:2] if matches else ()))
            flags += guesses
        if matches:  # the model's vocabulary has no no-break space
            for spaced in set(regex.findall(r"[\xa0\u202f][:;?!»%]|«[\xa0\u202f]", matches[0].target)):
                written = regex.sub(
                    regex.sub(r"\s", " ", regex.escape(spaced, literal_spaces=True)) + r"(?<!%(?=\w))", spaced, written
                )
        flags += review.flags_for(text, written, [match.target for match in matches], None)
        flags += ["length limit"] * (len(sentence.written) >= sentence.limit)
        flags += ["unknown word"] * (codec.unknown in sentence.written)
        size = len(codec.target(mask.text))
        fewer = len(_BOUNDARY.findall(written)) < len(_BOUNDARY.findall(text))
        flags += ["too short"] * (len(sentence.written) < (size if fewer else _SHORT * size * (size > 8)))
        if nearest is not None and draft is None:
            flags += review.distance(nearest) + ["match too long"] * bool(nearest and not sentence.guides)
        before = draft or (matches[0].target if matches else None)
        trace = [[("delete", before), ("insert", " " + written)]] if before else []
        neighbor, passes = Neighbor(*matches[0]) if matches else None, sentence.passes
        flags = list(dict.fromkeys(flags))
        return Translation(text, written, neighbor, passes, flags, trace, len(sentence.written), passes, kind="machine")
