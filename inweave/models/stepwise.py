"""A left-to-right translation model that takes several tokens of several sentences in one pass."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from inweave.errors import InweaveError
from inweave.formats.languages import primary
from inweave.models.checkpoint import TranslationModel
from inweave.models.codecs import Codec, ForeignCodec, MarianCodec, OwnCodec, T5Codec
from inweave.models.foreign import cache_name, load_foreign
from inweave.models.hub import Pretrained
from inweave.models.passes import Passes
from inweave.models.placement import Placement
from inweave.models.seq2seq import Autoregressive
from inweave.models.translators import T5_LENGTH, load_translator


class Run(NamedTuple):
    """Decoder inputs of one sentence. They replace what it had from `position` on."""

    sentence: int
    position: int
    tokens: list[int]


class Stepper(Protocol):
    max_length: int

    def encode(self, sources: Sequence[list[int]], capacity: int) -> None:
        """Begin a batch whose targets have at most `capacity` tokens."""

    def states(self, runs: Sequence[Run]) -> Tensor:
        """One row for each token of the runs."""

    def logits(self, states: Tensor) -> Tensor: ...


class OwnStepper:
    def __init__(self, network: Autoregressive) -> None:
        self.network, self.max_length = network, network.architecture.max_length

    def encode(self, sources: Sequence[list[int]], capacity: int) -> None:
        self._passes = Passes(self.network, list(map(len, sources)), capacity)
        self._passes.encode_plain(sources)

    def states(self, runs: Sequence[Run]) -> Tensor:
        table = [(i, i + 1, row, row, token, i) for row, start, tokens in runs for i, token in enumerate(tokens, start)]
        return self._passes.decode(self.network.embedding, np.array(table).T).clone()

    def logits(self, states: Tensor) -> Tensor:
        return self.network.output(states)


class ForeignStepper:
    """Any encoder-decoder of transformers, a sentence at a time."""

    def __init__(self, model: Any) -> None:
        self.model, self.max_length = model.eval(), getattr(model.config, "max_position_embeddings", T5_LENGTH)
        self._cache = cache_name(model)

    def encode(self, sources: Sequence[list[int]], capacity: int) -> None:
        self._encoded = [self.model.get_encoder()(torch.tensor([x], device=self.model.device)) for x in sources]
        self._caches: dict[int, Any] = {}

    def states(self, runs: Sequence[Run]) -> Tensor:
        rows = []
        for sentence, position, tokens in runs:
            cache = self._caches.get(sentence) if position else None
            if cache is not None and cache.get_seq_length() > position:
                cache.crop(position - cache.get_seq_length())
            inputs = {"encoder_outputs": self._encoded[sentence], self._cache: cache, "use_cache": True}
            output = self.model(decoder_input_ids=torch.tensor([tokens], device=self.model.device), **inputs)
            self._caches[sentence] = output[self._cache]
            rows.append(output.logits[0])
        return torch.cat(rows)

    def logits(self, states: Tensor) -> Tensor:
        return states


class Stepwise(NamedTuple):
    stepper: Stepper
    codec: Codec

    @classmethod
    def of(cls, model: TranslationModel) -> "Stepwise":
        assert isinstance(model.network, Autoregressive)
        return cls(OwnStepper(model.network), OwnCodec(model))

    @classmethod
    def load(cls, name: str | Path, src: str, tgt: str, device: str = "auto", precision: str = "auto") -> "Stepwise":
        """A model of transformers, by Hub name or folder."""
        files, placement = Pretrained(name), Placement.choose(device, precision)
        kind = files.config().get("model_type")
        if not files.config().get("is_encoder_decoder"):
            raise InweaveError(f"{name} is a {kind} model, not an encoder-decoder that translates")
        if "t5" in str(kind) and precision == "auto" and placement.precision == "float16":
            placement = Placement.choose(device, "bfloat16")  # its activations overflow float16
        if kind == "marian" or (kind == "t5" and files.find("tokenizer.json")):
            codec = (T5Codec if kind == "t5" else MarianCodec)(files, src, tgt)
            if (network := load_translator(files, placement)) is not None:
                return cls(OwnStepper(network), codec)
        model, tokenizer = (load_foreign(files.name, x, placement) for x in ("AutoModelForSeq2SeqLM", "AutoTokenizer"))
        return cls(ForeignStepper(model), ForeignCodec(files, tokenizer, model.generation_config, src, tgt))


def default_model(src: str, tgt: str) -> str:
    src, tgt = primary(src), primary(tgt)
    return "google-t5/t5-small" if src == "en" and tgt in ("de", "fr", "ro") else f"Helsinki-NLP/opus-mt-{src}-{tgt}"
