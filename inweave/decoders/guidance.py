"""Guided decoding from text to text: stand-ins before it, and repairs and flags after."""

from collections.abc import Sequence

import regex

from inweave.decoders import literals, review
from inweave.decoders.bonus import Guide
from inweave.decoders.guided import Sentence, decode_guided
from inweave.decoders.masks import Masked, writable
from inweave.decoders.results import Neighbor, Translation
from inweave.models.stepwise import Stepwise
from inweave.retrieval.memory import Match

_SHORT = 0.6  # of the source's words, below which a part of it has likely been dropped


class GuidedModel:
    def __init__(self, model: Stepwise, strength: float = 1.0, drafting: bool = True, repair: bool = True) -> None:
        self.model, self.strength, self.drafting, self.repair = model, strength, drafting, repair
        self._known = writable(model.codec)
        self._masking = repair and model.codec.unknown is not None

    def size(self, text: str) -> tuple[int, int]:
        """The text's tokens, and the most that the model takes."""
        return len(
            self.model.codec.source(Masked(text, self._known, self._masking).text)
        ), self.model.stepper.max_length

    def translate(self, items: Sequence[tuple[str, Sequence[Match] | None]], batch_size: int) -> list[Translation]:
        """Each text comes with the matches that guide it; None if the method takes none."""
        masks = [Masked(text, self._known, self._masking) for text, _ in items]
        sentences = [self._sentence(mask, nearest or ()) for mask, (_, nearest) in zip(masks, items, strict=True)]
        ordered = sorted(
            (x for x, mask in zip(sentences, masks, strict=True) if mask.text), key=lambda x: len(x.source)
        )
        for first in range(0, len(ordered), batch_size):
            decode_guided(self.model, ordered[first : first + batch_size], self.strength, self.drafting)
        return [self._result(*item, *rest) for item, *rest in zip(items, masks, sentences, strict=True)]

    def _sentence(self, mask: Masked, nearest: Sequence[Match]) -> Sentence:
        codec, guides = self.model.codec, []
        most = self.model.stepper.max_length - len(codec.start)
        for match in nearest:
            source, target = mask.neighbor(match.source, match.target)
            guide = Guide(codec.source(source), [*codec.target(target), codec.end], match.score)
            guides += [guide] * (max(len(guide.source), len(guide.target)) <= most)
        tokens = codec.source(mask.text)
        return Sentence(tokens, guides, min(3 * len(tokens) + 20, most))

    def _result(self, text: str, nearest: Sequence[Match] | None, mask: Masked, sentence: Sentence) -> Translation:
        codec, matches = self.model.codec, nearest or ()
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
        flags += ["too short"] * (size > 8 and len(sentence.written) < _SHORT * size)
        if nearest is not None:
            flags += review.distance(nearest) + ["match too long"] * bool(nearest and not sentence.guides)
        trace = [[("delete", matches[0].target), ("insert", " " + written)]] if matches else []
        neighbor, passes = Neighbor(*matches[0]) if matches else None, sentence.passes
        flags = list(dict.fromkeys(flags))
        return Translation(text, written, neighbor, passes, flags, trace, len(sentence.written), passes, kind="machine")
