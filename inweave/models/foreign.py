"""Any other causal language model, through transformers."""

from collections import defaultdict
from collections.abc import Sequence
from inspect import signature
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from inweave.errors import InweaveError, require
from inweave.models.families import MAX_LENGTH, end_of_text
from inweave.models.hub import plain
from inweave.models.placement import Placement


def load_foreign(name: str, kind: str, placement: Placement) -> Any:
    """`kind` names one of transformers' Auto classes. No code from the model's repository is run."""
    transformers = require("transformers", "baselines")
    transformers.logging.disable_progress_bar()
    options = {} if kind == "AutoTokenizer" else {"dtype": placement.dtype}
    try:
        loaded = getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise InweaveError(f"cannot load the model {name}: {str(error).strip().splitlines()[0]}") from None
    return loaded.to(placement.device) if options else loaded


def cache_name(model: Any) -> str:
    """What its arguments and outputs call the cache, which changed during transformers 5."""
    return "cache" if "cache" in signature(model.forward).parameters else "past_key_values"


def tokenizer_of(given: Any) -> Tokenizer:
    """A copy, since the settings that we need are not the caller's."""
    backend = getattr(given, "backend_tokenizer", given)
    if not isinstance(backend, Tokenizer):
        raise InweaveError("the tokenizer must be one of the tokenizers library, or transformers' wrapper of one")
    return plain(Tokenizer.from_str(backend.to_str()))


class ForeignLM:
    """Texts of one length run together, with no padding, and continue their cache while they grow by a token."""

    stamp, int8 = None, False

    def __init__(self, model: Any, vocabulary: int) -> None:
        if not hasattr(model, "get_input_embeddings") or model.config.is_encoder_decoder:
            raise InweaveError(f"a {type(model).__name__} is not a causal language model of transformers")
        config = model.config.get_text_config()
        self.model, self.embedding = model.eval(), model.get_input_embeddings().weight.detach()[:vocabulary]
        self.vocabulary = min(len(self.embedding), config.vocab_size)
        self.max_length = min(getattr(config, "max_position_embeddings", None) or MAX_LENGTH, MAX_LENGTH)
        self.end_of_text = end_of_text(config.to_dict())
        self._cache = cache_name(model)
        self._trims = "logits_to_keep" in signature(model.forward).parameters
        self._recent: dict[tuple[int, ...], tuple[Any, int]] = {}  # the last call's texts: a cache, and their row

    def begin(self, kept: Sequence[list[int]] = ()) -> None:
        self._recent = {}

    def logits(self, texts: Sequence[list[int]], counts: Sequence[int] | None = None) -> Tensor:
        keys, counts = list(map(tuple, texts)), counts or [1] * len(texts)
        earlier, self._recent, most = self._recent, {}, max(counts)
        groups: dict[tuple[int, int | None], list[tuple[int, ...]]] = defaultdict(list)
        for key in dict.fromkeys(keys):
            groups[len(key), id(earlier[key[:-1]][0]) if most == 1 and key[:-1] in earlier else None].append(key)
        found: dict[tuple[int, ...], Tensor] = {}
        for (_, continued), group in groups.items():
            tokens = torch.tensor(group, device=self.embedding.device)
            options: dict[str, Any] = {"logits_to_keep": most} if self._trims else {}
            if continued:
                options[self._cache] = cache = earlier[group[0][:-1]][0]
                cache.reorder_cache(tokens.new_tensor([earlier[key[:-1]][1] for key in group]))
            output = self.model(tokens[:, -1:] if continued else tokens, use_cache=most == 1, **options)
            found.update(zip(group, output.logits[..., : self.vocabulary], strict=True))
            if hasattr(cache := getattr(output, self._cache, None), "reorder_cache"):
                self._recent.update((key, (cache, row)) for row, key in enumerate(group))
        return torch.cat([found[key][-count:] for key, count in zip(keys, counts, strict=True)])
