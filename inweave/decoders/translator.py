"""The public face of translation."""

import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from inweave.decoders import literals, review
from inweave.decoders.decode import decode
from inweave.decoders.editing import MAX_ROUNDS
from inweave.decoders.examples import make_example, unless_distant, without_unknown
from inweave.decoders.results import Attempt, Neighbor, Translation, finished
from inweave.errors import InweaveError, check_each, check_range, check_text
from inweave.formats.parallel import MAX_CHARACTERS
from inweave.kernels.stages import stage
from inweave.models.checkpoint import TranslationModel
from inweave.models.loading import BUNDLED, check_languages, load_model
from inweave.models.placement import Placement
from inweave.retrieval.hints import NEAREST, find_nearest
from inweave.retrieval.memory import DEFAULT_RETRIEVER, Match, Memory, check_retriever

METHODS = ("auto", "neighbor-edit", "levenshtein", "autoregressive", "copy")
_RETRIEVING = ("neighbor-edit", "copy")
_BATCHES_SORTED = 16  # batches' worth of input that is sorted by length before results are given out


class _Request(NamedTuple):
    source: str
    draft: str | None
    reference: str | None

    @property
    def text(self) -> str:
        """The source as models know text: composed characters, and plain spaces."""
        return unicodedata.normalize("NFC", self.source.strip()).replace("\xa0", " ")


@dataclass
class Translator:
    method: str
    model: TranslationModel | None
    memory: Memory | None
    retriever: str = DEFAULT_RETRIEVER
    neighbors: int = 1
    beam: int = 1
    max_rounds: int = MAX_ROUNDS
    repair: bool = True

    def __post_init__(self) -> None:
        check_retriever(self.retriever)
        check_range(self.neighbors, 1, 32, "the number of neighbors")
        check_range(self.beam, 1, 32, "the beam width")
        check_range(self.max_rounds, 0, 100, "the round limit")
        self._lock = threading.Lock()  # the model's buffers serve one batch at a time

    @classmethod
    def from_pretrained(
        cls,
        memory: Memory | str | Path | None = None,
        *,
        method: str = METHODS[0],
        editor: str | Path | None = None,
        model: str | Path | None = None,
        retriever: str | None = None,
        neighbors: int = 1,
        beam: int = 1,
        max_rounds: int = MAX_ROUNDS,
        repair: bool = True,
        src: str | None = None,
        tgt: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Translator":
        """`editor` names an edit model, by default the bundled English-German one; `model` a left-to-right one.

        `src` and `tgt` are the languages of a memory given as a file; by default the model's.
        """
        placement = Placement.choose(device, precision)
        method, loaded = _method_and_model(method, editor, model)
        if isinstance(memory, str | Path):
            memory = Memory.load(memory, src or (loaded and loaded.src) or "en", tgt or (loaded and loaded.tgt) or "de")
        if loaded is not None:
            if memory is not None:
                check_languages(loaded, memory)
            if precision == "auto" and loaded.from_fairseq:
                placement = Placement.choose(device, "float32")  # which gives fairseq's own outputs
            placement.apply(loaded.network)
        return cls(method, loaded, memory, retriever or DEFAULT_RETRIEVER, neighbors, beam, max_rounds, repair)

    def translate(self, source: str, draft: str | None = None, reference: str | None = None) -> Translation:
        """Translate one sentence. A `draft` is edited in place of the neighbor's target.

        With a `reference`, neighbors are retrieved by it, which is only for measuring an upper bound.
        """
        check_text(source, "the text")
        return self._translate([self._checked(_Request(source, draft, reference))], self.neighbors)[0]

    def translate_many(
        self,
        sources: Iterable[str],
        batch_size: int = 32,
        drafts: Sequence[str | None] | None = None,
        references: Sequence[str | None] | None = None,
    ) -> Iterator[Translation]:
        """Check every sentence, then yield the results in order. A blank one stays as it is."""
        check_range(batch_size, 1, 1024, "the batch size")
        sources = list(sources)
        for name, given in (("drafts", drafts), ("references", references)):
            if given is not None and len(given) != len(sources):
                raise InweaveError(f"there are {len(given)} {name} for {len(sources)} sentences")
        none = [None] * len(sources)
        requests = check_each(map(_Request, sources, drafts or none, references or none), self._checked)
        size = batch_size * _BATCHES_SORTED if batch_size > 1 else 1
        return (x for i in range(0, len(requests), size) for x in self._translate(requests[i : i + size], batch_size))

    def _checked(self, request: _Request) -> _Request:
        source, draft = request.text, request.draft
        if draft is not None and self.method in ("autoregressive", "copy"):
            raise InweaveError(f"the {self.method} method cannot edit a draft")
        if self.memory is None and draft is None and self.method in _RETRIEVING:
            raise InweaveError("a translation memory is needed: give --memory")
        for text, what in ((source or None, "the text"), (draft, "the draft")):
            if text is None:
                continue
            check_text(text, what)
            if len(text) > MAX_CHARACTERS:
                raise InweaveError(f"{what} is longer than {MAX_CHARACTERS:,} characters")
            if self.model is not None:
                vocabulary = self.model.source_vocabulary if text is source else self.model.vocabulary
                size, limit = len(vocabulary.encode(text)) - 2, self.model.network.architecture.max_length - 2
                if size > limit and not self._exact(request):
                    raise InweaveError(
                        f"{what} has {size} tokens, and the model takes {limit}: split it into sentences"
                    )
        return request

    def _exact(self, request: _Request) -> Match | None:
        if self.memory is None or request.draft is not None or self.method not in _RETRIEVING:
            return None
        return self.memory.exact(request.source) or self.memory.exact(request.text)

    def _translate(self, requests: Sequence[_Request], batch_size: int) -> list[Translation]:
        with stage("retrieve"):
            plans = [self._plan(request) for request in requests]
        examples = [attempt.example for plan in plans if isinstance(plan, list) for attempt in plan]
        with self._lock:
            decoded = iter(decode(self.model, examples, batch_size, self.max_rounds, self.beam) if self.model else ())
        results = []
        for request, plan in zip(requests, plans, strict=True):
            source = request.source
            if isinstance(plan, list):
                assert self.model is not None
                with stage("review"):
                    tried = [finished(self.model, attempt, next(decoded), self.repair) for attempt in plan]
                plan, *others = (result for _, result in sorted(tried, key=itemgetter(0), reverse=True))
                plan.source, plan.alternatives = source, [other.text for other in others]
            if source.strip():  # the white space around a sentence is kept
                plan.text = source[: len(source) - len(source.lstrip())] + plan.text + source[len(source.rstrip()) :]
            results.append(plan)
        return results

    def _plan(self, request: _Request) -> Translation | list[Attempt]:
        """The result, if no model is needed for it."""
        (source, draft, reference), model = request, self.model
        text = request.text
        if not text:
            return Translation(source, source)
        if exact := self._exact(request):
            return Translation(source, exact.target, Neighbor(*exact))
        nearest: list[Match] = []
        if self.memory is not None and self.method in _RETRIEVING:
            nearest = find_nearest(self.memory, text, max(self.neighbors, NEAREST), self.retriever, reference)
        if model is None:
            copied = nearest[0].target if nearest else ""
            flags = review.flags_for(text, copied, [copied], None) + review.distance(nearest)
            return Translation(source, copied, Neighbor(*nearest[0]) if nearest else None, flags=flags)
        for match in nearest[:NEAREST] if self.repair and not model.from_fairseq and draft is None else ():
            if (written := literals.substitute(text, match.source, match.target)) is not None:
                trace = [[("delete", match.target), ("insert", " " + written)]]
                return Translation(source, written, Neighbor(*match), 0, literals.mismatches(text, written), trace)

        attempts = []
        for i in range(max(1, min(self.neighbors if draft is None else 1, len(nearest)))):
            order = nearest[i : i + 1] + nearest[:i] + nearest[i + 1 :]
            example = unless_distant(make_example(model, self.memory, text, order), model.biases.min_similarity)
            if draft is not None:
                example = example._replace(start=without_unknown(model.vocabulary.encode(draft.strip())))
            attempts.append(Attempt(text, draft, order if self.method in _RETRIEVING else None, example))
        return attempts


def _method_and_model(
    method: str, editor: str | Path | None, model: str | Path | None
) -> tuple[str, TranslationModel | None]:
    """`auto` stands for the method that the given model was trained for."""
    if method not in METHODS:
        raise InweaveError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if method == "copy":
        return method, None
    stepwise = method == "autoregressive" or (method == "auto" and model is not None and editor is None)
    name, option = (model, "--model") if stepwise else (editor, "--editor")
    if name is None and (method in ("levenshtein", "autoregressive") or model is not None):
        raise InweaveError(f"the {method} method needs {option}: train one, or see bench/models in a clone of inweave")
    loaded = load_model(name or BUNDLED)
    if (loaded.recipe == "autoregressive") != stepwise:
        raise InweaveError(f"{name} is not a model for {option}: its recipe is {loaded.recipe}")
    if method == "auto":
        method = loaded.recipe if loaded.recipe in METHODS else "neighbor-edit"
    return method, loaded
