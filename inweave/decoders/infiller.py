"""The public face of infilling."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from inweave.decoders import r2t
from inweave.decoders.baseline import Baseline
from inweave.decoders.cold import Cold
from inweave.decoders.delorean import RANKER, Delorean, NextSentence
from inweave.decoders.k2t import K2T
from inweave.decoders.options import Options
from inweave.decoders.sampler import Sampler
from inweave.decoders.tigs import Tigs
from inweave.errors import InweaveError, check_each, check_range, check_text
from inweave.models.gpt2 import GPT2
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement

METHODS = ("r2t", "left-only", "k2t", "tigs", "delorean", "cold")
DEFAULT_MODEL = "openai-community/gpt2"
MAX_BATCH = 1024
_LONGEST_TOKEN = 128  # characters, to refuse a huge text before it is tokenized


@dataclass(frozen=True)
class Infill:
    left: str
    right: str
    text: str  # the middle only
    flags: list[str]  # reasons to distrust it
    tokens: list[int] = field(default_factory=list)
    steps: int = 0  # tokens sampled, rejected ones included; or a baseline's iterations


class Infiller:
    def __init__(
        self,
        model: GPT2,
        tokenizer: Tokenizer,
        method: str = METHODS[0],
        options: Options | None = None,
        baseline: Baseline | None = None,
    ) -> None:
        self.model, self.tokenizer, self.method, self.options = model, tokenizer, method, options or Options()
        self.sampler, self._baseline = Sampler(model, guided=method == "r2t"), baseline
        self.on_iteration: Callable[[], object] = lambda: None  # called before a baseline's first, and after each
        self._lock = threading.Lock()  # the model's buffers serve one batch at a time

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path = DEFAULT_MODEL,
        method: str = METHODS[0],
        device: str = "auto",
        precision: str = "auto",
        reverse_model: str | Path | None = None,
        ranker: str | Path = RANKER,
        word_vectors: str | Path | None = None,
        **options: Any,
    ) -> "Infiller":
        """Load a GPT-2 model by Hub name or folder. `options` set the defaults of `Options`.

        `reverse_model` is COLD's right-to-left model, `ranker` DELOREAN's BERT and `word_vectors` K2T's GloVe file.
        """
        if method not in METHODS:
            raise InweaveError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
        chosen, gradients = Options(**options), method in ("tigs", "delorean", "cold")
        if gradients and precision == "int8":
            raise InweaveError(f"{method} needs gradients, which int8 does not have: use float32")
        placement = Placement.choose(device, "float32" if gradients and precision == "auto" else precision)
        files = Pretrained(model)
        files.config()
        tokenizer = files.tokenizer()
        network = GPT2.load(files, placement, tokenizer.get_vocab_size())
        baseline: Baseline | None = None
        if method == "k2t":
            baseline = K2T(network, tokenizer, word_vectors)
        elif method == "tigs":
            baseline = Tigs(network, tokenizer)
        elif method == "delorean":
            baseline = Delorean(network, tokenizer, NextSentence(ranker, placement.device))
        elif method == "cold":
            baseline = Cold(
                network, tokenizer, GPT2.load(Pretrained(reverse_model), placement) if reverse_model else None
            )
        return cls(network, tokenizer, method, chosen, baseline)

    def infill(self, left: str, right: str, **options: Any) -> Infill:
        """Write what comes between two texts. The same texts and seed always give the same result."""
        chosen = replace(self.options, **options)
        return self._fill([self._encode((left, right), chosen)], chosen)[0]

    def infill_many(self, stories: Iterable[tuple[str, str]], batch_size: int = 16, **options: Any) -> Iterator[Infill]:
        """Check every story, then yield the results in order. The batch size changes only the time."""
        chosen = replace(self.options, **options)
        check_range(batch_size, 1, MAX_BATCH, "the batch size")
        encoded = check_each(stories, lambda story: self._encode(story, chosen))
        size = batch_size if self._baseline is None else 1
        return (result for i in range(0, len(encoded), size) for result in self._fill(encoded[i : i + size], chosen))

    def _encode(self, story: tuple[str, str], options: Options) -> tuple[str, str, list[int], list[int]]:
        (left, right), limit = story, self.model.size.max_length
        if self._baseline is not None and options.sentences > 1:
            raise InweaveError(f"{self.method} cannot be asked for a number of sentences")
        room = r2t.WINDOW * options.sentences if self._baseline is None else self._baseline.ROOM
        after = self._tokens(right, " ", "the right text", limit - room * (self._baseline is not None))
        before = self._tokens(left, "", "the left text", limit - room - len(after) * (self._baseline is not None))
        return left, right, before, after

    def _tokens(self, text: str, prefix: str, what: str, limit: int) -> list[int]:
        check_text(text, what)
        if len(text) <= _LONGEST_TOKEN * limit:
            tokens = self.tokenizer.encode(prefix + text.strip(), add_special_tokens=False).ids
            if max(tokens) >= self.model.size.vocabulary:
                raise InweaveError(f"{what} has a token that the model's embedding lacks")
            if len(tokens) <= limit:
                return tokens
        raise InweaveError(f"{what} is too long: the model has room for {max(limit, 0)} tokens of it")

    def _fill(self, stories: list[tuple[str, str, list[int], list[int]]], options: Options) -> list[Infill]:
        if self._baseline is not None:
            return [self._optimize(self._baseline, left, right, options) for left, right, _, _ in stories]
        guided = self.method == "r2t"
        writers = [r2t.story_writer(self.model, self.tokenizer, *story[2:], options, guided) for story in stories]
        with self._lock:
            self.sampler.run(writers, options.temperature, options.top_p)
        results = []
        for (left, right, _, _), writer in zip(stories, writers, strict=True):
            text = " ".join(filter(None, writer.sentences))
            flags = ["out of retries"] * writer.exhausted + _faults(text)
            results.append(Infill(left, right, text, flags, writer.written, writer.steps))
        return results

    def _optimize(self, baseline: Baseline, left: str, right: str, options: Options) -> Infill:
        with self._lock:
            text, iterations, flags = baseline.infill(left.strip(), right.strip(), options, self.on_iteration)
        return Infill(left, right, text, flags + _faults(text), baseline.encode(" " + text), iterations)


def _faults(text: str) -> list[str]:
    return ["blank"] * (not any(map(str.isalnum, text))) + ["broken character"] * ("\ufffd" in text)
