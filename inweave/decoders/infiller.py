"""The public face of infilling."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from inweave.decoders import r2t
from inweave.decoders.baseline import Baseline
from inweave.decoders.cold import Cold
from inweave.decoders.delorean import RANKER, Delorean, NextSentence
from inweave.decoders.k2t import K2T
from inweave.decoders.options import Options
from inweave.decoders.ranked import Gap, Ranked
from inweave.decoders.sentences import join_sentences
from inweave.decoders.tigs import Tigs
from inweave.errors import InweaveError, ItemError, check_each, check_range, check_text
from inweave.formats.drafts import Draft
from inweave.formats.stories import Exemplar, read_exemplars
from inweave.models.families import load_causal
from inweave.models.hub import Pretrained
from inweave.models.language import LanguageModel
from inweave.models.placement import Placement

METHODS = ("ranked", "r2t", "left-only", "k2t", "tigs", "delorean", "cold")
MAX_BATCH = 1024
_LONGEST_TOKEN = 128  # characters, to refuse a huge text before it is tokenized
_RANKED_TOKENS = 4096  # of prompts in one batch, each of which has a dozen candidates


def default_model(method: str) -> str:
    """For `ranked`, the best on dev for its time. The papers' methods keep their papers' family."""
    return "HuggingFaceTB/SmolLM2-135M" if method == "ranked" else "openai-community/gpt2"


class Alternative(NamedTuple):
    text: str
    score: float  # higher is better; comparable within one gap


@dataclass(frozen=True)
class Infill:
    left: str
    right: str
    text: str  # the middle only
    flags: list[str]  # reasons to distrust it
    tokens: list[int] = field(default_factory=list)
    steps: int = 0  # tokens sampled, rejected ones included; or a baseline's iterations
    candidates: list[Alternative] = field(default_factory=list, compare=False)  # of `ranked`, best first


class _Encoded(NamedTuple):
    gap: Gap
    left: list[int]
    right: list[int]


class Infiller:
    def __init__(
        self,
        model: LanguageModel,
        method: str = METHODS[0],
        options: Options | None = None,
        baseline: Baseline | None = None,
        ranked: Ranked | None = None,
    ) -> None:
        self.model, self.method, self.options, self._baseline = model, method, options or Options(), baseline
        self._ranked = ranked or (Ranked(model) if method == "ranked" else None)
        self.on_iteration: Callable[[], object] = lambda: None  # called before a baseline's first, and after each
        self._lock = threading.Lock()  # the model's buffers serve one batch at a time

    @classmethod
    def from_pretrained(
        cls,
        model: Any = None,
        method: str = METHODS[0],
        device: str = "auto",
        precision: str = "auto",
        reverse_model: str | Path | None = None,
        ranker: str | Path = RANKER,
        word_vectors: str | Path | None = None,
        *,
        tokenizer: Any = None,
        examples: Sequence[Exemplar] | str | Path | None = None,
        **options: Any,
    ) -> "Infiller":
        """`model` is a causal LM's Hub name or folder, or a loaded one. `options` set the defaults of `Options`.

        `examples` replace those that `ranked` shows the model: (left, middle, right) texts, or a story file.
        `reverse_model` is COLD's right-to-left model, `ranker` DELOREAN's BERT and `word_vectors` K2T's GloVe file.
        """
        if method not in METHODS:
            raise InweaveError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
        chosen, gradients = Options(**options), method in ("tigs", "delorean", "cold")
        if gradients and precision == "int8":
            raise InweaveError(f"{method} needs gradients, which int8 does not have: use float32")
        if examples is not None and method != "ranked":
            raise InweaveError(f"only the ranked method takes examples, not {method}")
        examples = read_exemplars(Path(examples)) if isinstance(examples, str | Path) else examples
        model = default_model(method) if model is None else model
        precision = "float32" if gradients and precision == "auto" else precision
        language, placement = (
            LanguageModel.load(model, tokenizer, device, precision),
            Placement.choose(device, precision),
        )
        baseline: Baseline | None = None
        if method == "k2t":
            baseline = K2T(language, word_vectors)
        elif method == "tigs":
            baseline = Tigs(language)
        elif method == "delorean":
            baseline = Delorean(language, NextSentence(ranker, placement.device))
        elif method == "cold":
            reverse = load_causal(Pretrained(reverse_model), placement) if reverse_model else None
            if reverse_model and reverse is None:
                raise InweaveError(f"the right-to-left model {reverse_model} is not a GPT-2 or Llama model")
            baseline = Cold(language, reverse)
        ranked = Ranked(language, examples) if method == "ranked" else None
        if ranked and examples and ranked.room(1) >= language.reader.max_length:
            raise InweaveError(f"the examples are too long: the model takes {language.reader.max_length} tokens in all")
        return cls(language, method, chosen, baseline, ranked)

    def infill(self, left: str, right: str, **options: Any) -> Infill:
        """Write what comes between two texts. The same texts and seed always give the same result."""
        chosen = self._options(options)
        return self._fill([self._encode(Gap(left, right), chosen)], chosen)[0]

    def infill_many(self, stories: Iterable[tuple[str, str]], batch_size: int = 16, **options: Any) -> Iterator[Infill]:
        """Check every story, then yield the results in order. The batch size changes only the time."""
        chosen = self._options(options)
        check_range(batch_size, 1, MAX_BATCH, "the batch size")
        encoded = check_each(stories, lambda story: self._encode(Gap(*story), chosen))
        size = batch_size if self._baseline is None else 1
        if self._ranked:
            size = max(min(size, _RANKED_TOKENS // max((len(x.left) + 64 for x in encoded), default=1)), 1)
        return (result for i in range(0, len(encoded), size) for result in self._fill(encoded[i : i + size], chosen))

    def infill_document(self, text: str, **options: Any) -> str:
        """The text with each `[...]` filled, and everything else as it was."""
        draft = Draft(text)
        return draft.filled([result.text for result in self.infill_gaps(draft, **options)])

    def infill_gaps(self, draft: Draft, done: Sequence[str] = (), **options: Any) -> Iterator[Infill]:
        """The gaps after those `done`, in order. Each reads the text near it, with the earlier ones filled."""
        chosen, middles = self._options(options), list(done)
        while len(middles) < len(draft.lines):
            left, right, *edges = draft.around(middles)
            while len(self.model.encode(left)) > self._room(chosen, 0) and left:
                left = left[len(left) // 4 + 1 :]
            try:
                (result,) = self._fill([self._encode(Gap(left, right, *edges), chosen, bool(self._ranked))], chosen)
            except InweaveError as error:
                raise ItemError(len(middles), str(error)) from None
            middles.append(result.text)
            yield result

    def _options(self, given: dict[str, Any]) -> Options:
        options = replace(self.options, **given)
        if self._baseline is not None and options.sentences > 1:
            raise InweaveError(f"{self.method} cannot be asked for a number of sentences")
        if self._ranked is None and options.candidates > 1:
            raise InweaveError(f"only the ranked method gives several candidates, not {self.method}")
        return options

    def _room(self, options: Options, right: int) -> int:
        """For the left text's tokens."""
        if self._baseline is not None:
            return self.model.reader.max_length - self._baseline.ROOM - right
        needed = self._ranked.room(options.sentences) if self._ranked else r2t.WINDOW * options.sentences
        return self.model.reader.max_length - needed

    def _encode(self, gap: Gap, options: Options, may_be_empty: bool = False) -> _Encoded:
        def tokens(text: str, encode: Callable[[str], list[int]], what: str, limit: int) -> list[int]:
            check_text(text + "." * may_be_empty, what)
            if len(text) <= _LONGEST_TOKEN * limit:
                found = encode(text.strip())
                if max(found, default=0) >= self.model.reader.vocabulary:
                    raise InweaveError(f"{what} has a token that the model's embedding lacks")
                if len(found) <= limit:
                    return found
            raise InweaveError(f"{what} is too long: the model has room for {max(limit, 0)} tokens of it")

        limit = self.model.reader.max_length if self._baseline is None else self._room(options, 0)
        after = tokens(gap.right, self.model.encode_right, "the right text", limit)
        return _Encoded(
            gap, tokens(gap.left, self.model.encode, "the left text", self._room(options, len(after))), after
        )

    def _fill(self, stories: list[_Encoded], options: Options) -> list[Infill]:
        results = []
        with self._lock:
            if self._ranked is not None:
                gaps = [
                    Gap(left.lstrip().rstrip(" \t"), right.strip(" \t"), *edges)
                    for (left, right, *edges), _, _ in stories
                ]
                for story, (middles, steps) in zip(stories, self._ranked.fill(gaps, options), strict=True):
                    others = [Alternative(join_sentences(middle.sentences), middle.score) for middle in middles]
                    results.append(
                        _result(story.gap, others[0].text, middles[0].flags, middles[0].tokens, steps, others)
                    )
            elif self._baseline is not None:
                for gap, _, _ in stories:
                    text, steps, flags = self._baseline.infill(
                        gap.left.strip(), gap.right.strip(), options, self.on_iteration
                    )
                    results.append(_result(gap, text, flags, self._baseline.encode(" " + text), steps))
            else:
                writers = r2t.write_stories(self.model, [story[1:] for story in stories], options, self.method == "r2t")
                for story, x in zip(stories, writers, strict=True):
                    flags = ["out of retries"] * x.exhausted
                    results.append(_result(story.gap, join_sentences(x.sentences), flags, x.written, x.steps))
        return results


def _result(
    gap: Gap, text: str, flags: Sequence[str], tokens: Sequence[int], steps: int, others: Sequence[Alternative] = ()
) -> Infill:
    faults = ["blank"] * (not any(map(str.isalnum, text))) + ["broken character"] * ("\ufffd" in text)
    return Infill(gap.left, gap.right, text, list(dict.fromkeys([*flags, *faults])), list(tokens), steps, list(others))
