"""The public face of translation."""

import operator
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from inweave.decoders import literals, pieces, review
from inweave.decoders.decode import decode
from inweave.decoders.editing import MAX_ROUNDS
from inweave.decoders.examples import make_example, unless_distant, without_unknown
from inweave.decoders.guidance import GuidedModel, Item
from inweave.decoders.results import Attempt, Neighbor, Translation, finished
from inweave.decoders.systems import Systems, choose_systems
from inweave.errors import InweaveError, check_each, check_range, check_text
from inweave.formats.parallel import MAX_CHARACTERS
from inweave.kernels.stages import stage
from inweave.retrieval.hints import NEAREST, find_nearest
from inweave.retrieval.memory import DEFAULT_RETRIEVER, Match, Memory, check_retriever

_RETRIEVING = ("auto", "neighbor-edit", "guided", "copy")
_BATCHES_SORTED = 16  # batches' worth of input that is sorted by length before results are given out


class _Request(NamedTuple):
    source: str
    draft: str | None = None
    reference: str | None = None
    guided: bool = False  # the editor has failed at it

    @property
    def text(self) -> str:
        """The source as models know text: composed characters, plain spaces and no line wrapping."""
        return pieces.unwrapped(unicodedata.normalize("NFC", self.source.strip()).replace("\xa0", " "))


@dataclass
class Translator:
    systems: Systems
    retriever: str = DEFAULT_RETRIEVER
    neighbors: int = 1
    beam: int = 1
    max_rounds: int = MAX_ROUNDS
    repair: bool = True
    guidance: float = 1.0
    drafting: bool = True

    def __post_init__(self) -> None:
        self.method, self.model, self._stepwise, self.memory, self.src, self.tgt = self.systems
        check_retriever(self.retriever)
        check_range(self.neighbors, 1, 32, "the number of neighbors")
        check_range(self.beam, 1, 32, "the beam width")
        check_range(self.max_rounds, 0, 100, "the round limit")
        check_range(self.guidance, 0, 100, "the guidance")
        if self.beam > 1 and self._stepwise is not None:
            raise InweaveError("--beam needs --method autoregressive, with a model of `inweave train` or fairseq")
        self._lock = threading.Lock()  # the models' buffers serve one batch at a time

    @classmethod
    def from_pretrained(
        cls,
        memory: Memory | str | Path | None = None,
        *,
        method: str = "auto",
        editor: str | Path | None = None,
        model: str | Path | None = None,
        retriever: str | None = None,
        neighbors: int = 1,
        beam: int = 1,
        max_rounds: int = MAX_ROUNDS,
        repair: bool = True,
        guidance: float = 1.0,
        drafting: bool = True,
        src: str | None = None,
        tgt: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Translator":
        """`editor` names an edit model and `model` a left-to-right one; the defaults depend on the languages.

        Those are `src` and `tgt`, or else the memory's, or else a given model's, or else English and German.
        """
        systems = choose_systems(method, editor, model, memory, (src, tgt), device, precision)
        settings = retriever or DEFAULT_RETRIEVER, neighbors, beam, max_rounds, repair, guidance, drafting
        return cls(systems, *settings)

    def translate(self, source: str, draft: str | None = None, reference: str | None = None) -> Translation:
        """Translate one text. A `draft` is edited in place of the neighbor's target.

        With a `reference`, neighbors are retrieved by it, which is only for measuring an upper bound.
        """
        check_text(source, "the text")
        return self._translate([self._checked(_Request(source, draft, reference))], 32)[0]

    def translate_many(
        self,
        sources: Iterable[str],
        batch_size: int = 32,
        drafts: Sequence[str | None] | None = None,
        references: Sequence[str | None] | None = None,
    ) -> Iterator[Translation]:
        """Check every text, then yield the results in order. A blank one stays as it is."""
        check_range(batch_size, 1, 1024, "the batch size")
        sources = list(sources)
        for name, given in (("drafts", drafts), ("references", references)):
            if given is not None and len(given) != len(sources):
                raise InweaveError(f"there are {len(given)} {name} for {len(sources)} sentences")
        none = [None] * len(sources)
        requests = check_each(map(_Request, sources, drafts or none, references or none), self._checked)
        size = batch_size * _BATCHES_SORTED if batch_size > 1 else 1
        return (x for i in range(0, len(requests), size) for x in self._translate(requests[i : i + size], batch_size))

    @cached_property
    def _guided(self) -> GuidedModel | None:
        """None if it cannot be had and the editor can stand in."""
        try:
            return self._stepwise and GuidedModel(self._stepwise(), self.guidance, self.drafting, self.repair)
        except InweaveError as error:
            if self.model is None:
                raise
            warnings.warn(f"the editor translates distant matches too: {error}", stacklevel=1)
            return None

    @cached_property
    def _editing_threshold(self) -> float:
        spelling = self.model and self.model.spelling
        return review.editing_threshold(self.memory, spelling) if spelling and self.memory else review.CLOSE

    def _checked(self, request: _Request) -> list[_Request]:
        """The request's pieces."""
        source, draft = request.source, request.draft
        if draft is not None and self.method in ("autoregressive", "copy"):
            raise InweaveError(f"the {self.method} method cannot edit a draft")
        if self.memory is None and draft is None and self.method in ("auto", "neighbor-edit", "copy"):
            raise InweaveError("a translation memory is needed: give --memory, or use --method guided")
        for text, what in ((source.strip() or None, "the text"), (draft, "the draft")):
            if text is not None:
                check_text(text, what)
                if len(text) > MAX_CHARACTERS:
                    raise InweaveError(f"{what} is longer than {MAX_CHARACTERS:,} characters")
        if self.method == "copy" or self._exact(request):
            return [request]
        parts = [request]
        if draft is None and request.reference is None:
            parts = list(map(_Request, pieces.split(source, lambda piece: not self._excess(piece))))
        for text, what in (*((part.text, "the text") for part in parts), (draft or "", "the draft")):
            if excess := self._excess(text):
                raise InweaveError(f"{what} has {excess[0]} tokens in one sentence, and the model takes {excess[1]}")
        return parts

    def _excess(self, text: str) -> tuple[int, int] | None:
        """The text's tokens and the model's limit, if it is past that."""
        if self.model is not None:
            size, limit = (
                len(self.model.source_vocabulary.encode(text)) - 2,
                self.model.network.architecture.max_length - 2,
            )
        else:
            size, limit = self._guided.size(text) if self._guided and text.strip() else (0, 0)
        return (size, limit) if size > limit else None

    def _exact(self, request: _Request) -> Match | None:
        if self.memory is None or request.draft is not None or self.method not in _RETRIEVING:
            return None
        return self.memory.exact(request.source) or self.memory.exact(request.text)

    def _translate(self, texts: Sequence[list[_Request]], batch_size: int) -> list[Translation]:
        requests = [request for parts in texts for request in parts]
        results = self._run(requests, batch_size)
        if again := {i: parts for i, x in enumerate(results) if (parts := self._second_try(requests[i], x))}:
            for i, result in zip(again, self._translate(list(again.values()), batch_size), strict=True):
                results[i] = result
        done = iter(results)
        return [pieces.joined("".join(x.source for x in parts), list(islice(done, len(parts)))) for parts in texts]

    def _second_try(self, request: _Request, result: Translation) -> list[_Request]:
        """A pretrained model may drop a sentence of several, and an editor away from its own text may garble a word."""
        if request.draft is not None or request.reference is not None or not self.repair:
            return []
        if "too short" in result.flags and len(sentences := pieces.split(request.source, lambda _: False)) > 1:
            return list(map(_Request, sentences))
        doubtful = result.kind == "edited" and {"broken word", "repeated words", "low confidence"} & set(result.flags)
        if doubtful and self.method == "auto" and self._editing_threshold == review.CLOSE and not request.guided:
            return [request._replace(guided=True)]
        return []

    def _run(self, requests: Sequence[_Request], batch_size: int) -> list[Translation]:
        with stage("retrieve"):
            plans = [self._plan(request) for request in requests]
        examples = [attempt.example for plan in plans if isinstance(plan, list) for attempt in plan]
        items = [plan for plan in plans if isinstance(plan, Item)]
        with self._lock:
            decoded = iter(decode(self.model, examples, batch_size, self.max_rounds, self.beam) if self.model else ())
            guided = iter(self._guided.translate(items, batch_size) if items and self._guided else ())
        results = []
        for (source, draft, *_), plan in zip(requests, plans, strict=True):
            if isinstance(plan, Item):
                plan = next(guided)
            elif isinstance(plan, list):
                assert self.model is not None
                with stage("review"):
                    tried = [finished(self.model, attempt, next(decoded), self.repair) for attempt in plan]
                plan, *others = (result for _, result in sorted(tried, key=operator.itemgetter(0), reverse=True))
                plan.alternatives = [other.text for other in others]
            if source.strip():
                stored = plan.kind in ("exact", "copied") or draft is not None
                plan.source, plan.text = source, pieces.laid_out(source, plan.text, stored)
            results.append(plan)
        return results

    def _plan(self, request: _Request) -> Translation | Item | list[Attempt]:
        """The result, if no model is needed for it."""
        (source, draft, reference, _), model, text = request, self.model, request.text
        retrieving = self.method in _RETRIEVING
        if not text:
            return Translation(source, source, kind="blank")
        if exact := self._exact(request):
            return Translation(source, exact.target, Neighbor(*exact), kind="exact")
        nearest: list[Match] = []
        if self.memory is not None and retrieving:
            nearest = find_nearest(self.memory, text, max(self.neighbors, NEAREST), self.retriever, reference)
        if self.method == "copy":
            copied = nearest[0].target if nearest else ""
            flags = review.flags_for(text, copied, [copied], None) + review.distance(nearest)
            return Translation(source, copied, Neighbor(*nearest[0]) if nearest else None, flags=flags, kind="copied")
        repairing = self.repair and draft is None and not (model.from_fairseq if model else self.guidance == 0)
        for match in nearest[:NEAREST] if repairing else ():
            if (written := literals.substitute(text, match.source, match.target)) is not None:
                trace = [[("delete", match.target), ("insert", " " + written)]]
                return Translation(source, written, Neighbor(*match), 0, literals.mismatches(text, written), trace)

        guided = Item(text, nearest[: self.neighbors] if retrieving and self.memory is not None else None, draft)
        if model is None:
            return guided
        distant = self.method == "auto" and (not nearest or nearest[0].score < self._editing_threshold)
        if (distant or request.guided) and draft is None and self._guided and operator.le(*self._guided.size(text)):
            return guided
        attempts = []
        for i in range(max(1, min(self.neighbors if draft is None else 1, len(nearest)))):
            order = nearest[i : i + 1] + nearest[:i] + nearest[i + 1 :]
            example = unless_distant(make_example(model, self.memory, text, order), model.biases.min_similarity)
            if draft is not None:
                example = example._replace(start=without_unknown(model.vocabulary.encode(draft.strip())))
            attempts.append(Attempt(text, draft, order if retrieving else None, example))
        return attempts
