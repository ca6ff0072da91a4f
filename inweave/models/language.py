"""A causal language model with its tokenizer, as the infilling decoders see it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import regex
import torch
from tokenizers import Tokenizer

from inweave.errors import InweaveError
from inweave.kernels import Directions
from inweave.models import packed
from inweave.models.causal import CausalLM
from inweave.models.families import load_causal
from inweave.models.foreign import ForeignLM, load_foreign, tokenizer_of
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement
from inweave.models.prefixes import PrefixTree
from inweave.retrieval.words import UNSPACED

_SPACED = regex.compile(rf"[^\s,;:.!?\u3000-\u303f{UNSPACED}]")
_SCORED = 256  # rows of logits held at once


class LanguageModel:
    def __init__(self, network: Any, tokenizer: Tokenizer) -> None:
        """`network` is a `CausalLM`, or a model of transformers."""
        self.network, self.tokenizer = network, tokenizer
        own = isinstance(network, CausalLM)
        self.reader = PrefixTree(network) if own else ForeignLM(network, tokenizer.get_vocab_size())
        marked = tokenizer.encode("a")
        self.start: list[int] = marked.ids[: [*marked.special_tokens_mask, 0].index(0)]  # what the model expects first

    @classmethod
    def load(cls, model: Any, tokenizer: Any = None, device: str = "auto", precision: str = "auto") -> "LanguageModel":
        """By Hub name or folder; or a loaded model of transformers, which stays where it is."""
        placement = Placement.choose(device, precision)
        if not isinstance(model, str | Path):
            name = getattr(model, "name_or_path", None)
            if tokenizer is None and not name:
                raise InweaveError("give the model's tokenizer too")
            return cls(model, Pretrained(str(name)).tokenizer() if tokenizer is None else tokenizer_of(tokenizer))
        files = Pretrained(model)
        files.config()
        tokenizer = files.tokenizer() if tokenizer is None else tokenizer_of(tokenizer)
        network = load_causal(files, placement, tokenizer.get_vocab_size())
        if network is None and precision == "int8":
            raise InweaveError(f"{model} runs through transformers, which has no int8: leave the precision out")
        return cls(network or load_foreign(files.name, "AutoModelForCausalLM", placement), tokenizer)

    def encode(self, text: str) -> list[int]:
        """As the beginning of a document."""
        tokens = self.start + self.tokenizer.encode(text, add_special_tokens=False).ids
        # A Llama's first position holds huge values that cancel out, so in int8 nothing is predicted from it.
        lone = len(tokens) == 1 and self.reader.int8 and self.network.size.frequencies is not None
        return [max(self.reader.end_of_text, 0)] * lone + tokens

    def encode_next(self, text: str, after: str = "a") -> list[int]:
        """As what follows other text: some tokenizers put a space before a document's first word."""
        before, tokens = (self.tokenizer.encode(x, add_special_tokens=False).ids for x in (after, after + text))
        if tokens[: len(before)] == before:
            return tokens[len(before) :]
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def encode_right(self, text: str) -> list[int]:
        """As what follows a sentence: with a space before it, unless its script or its first character has none."""
        return self.encode_next(" " * bool(_SPACED.match(text)) + text)

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=False)

    @cached_property
    def directions(self) -> Directions:
        return self._directions(centered=False)

    @cached_property
    def centered_directions(self) -> Directions:
        """Without the direction that all embeddings share, which makes every token close to the function words."""
        return self._directions(centered=True)

    def _directions(self, centered: bool) -> Directions:
        table = self.reader.embedding

        def build() -> packed.Parts:
            found = Directions.of(table - table.mean(0) if centered else table, self.reader.int8)
            return {name: x for name, x in found._asdict().items() if x is not None and (centered or name != "table")}

        parts: Any = packed.kept(self.reader.stamp, f"directions of {len(table)}, centered {centered}", build)
        return Directions(**{"table": table, **parts})

    def log_probabilities(self, texts: Sequence[list[int]], counts: Sequence[int]) -> list[list[float]]:
        """Of each of the last `count` tokens of each text, given the tokens before it."""
        results: list[list[float]] = []
        while len(results) < len(texts):
            first, end, rows = len(results), len(results) + 1, counts[len(results)]
            while end < len(texts) and (rows := rows + counts[end]) <= _SCORED:
                end += 1
            group, sizes = texts[first:end], list(counts[first:end])
            logits = self.reader.logits([text[:-1] for text in group], sizes).float()
            labels = [token for text, size in zip(group, sizes, strict=True) for token in text[-size:]]
            losses = torch.nn.functional.cross_entropy(
                logits, logits.new_tensor(labels, dtype=torch.long), reduction="none"
            )
            results += [part.tolist() for part in losses.neg().cpu().split(sizes)]
        return results
