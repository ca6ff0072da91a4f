"""GPT-2, of any size."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from inweave import kernels
from inweave.errors import InweaveError
from inweave.models.blocks import Cache, Linear, Shape, Stack
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement

_ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
}
_NAMES = {
    r"h\.(\d+)\.ln_1": r"body.layers.\1.attention.norm",
    r"h\.(\d+)\.attn\.c_attn": r"body.layers.\1.attention.into",
    r"h\.(\d+)\.attn\.c_proj": r"body.layers.\1.attention.out",
    r"h\.(\d+)\.ln_2": r"body.layers.\1.feed_forward.norm",
    r"h\.(\d+)\.mlp\.c_fc": r"body.layers.\1.feed_forward.into",
    r"h\.(\d+)\.mlp\.c_proj": r"body.layers.\1.feed_forward.out",
    r"ln_f": "body.norm",
    r"wte\.weight": "tokens",
    r"wpe\.weight": "positions",
    r"lm_head": "head",
}


@dataclass(frozen=True)
class Size:
    width: int = 768
    layers: int = 12
    heads: int = 12
    vocabulary: int = 50257
    max_length: int = 1024
    end_of_text: int = 50256
    hidden: int | None = None
    activation: str = "gelu_tanh"
    eps: float = 1e-5


SIZES = {
    "gpt2": Size(),
    "gpt2-medium": Size(1024, 24, 16),
    "gpt2-large": Size(1280, 36, 20),
    "gpt2-xl": Size(1600, 48, 25),
}


class GPT2(nn.Module):
    def __init__(self, size: Size) -> None:
        """The weights are uninitialized: see `load` and `random`."""
        super().__init__()
        self.size = size
        self.tokens = nn.Parameter(torch.empty(size.vocabulary, size.width))
        self.positions = nn.Parameter(torch.empty(size.max_length, size.width))
        shape = Shape(size.width, size.hidden or 4 * size.width, size.heads, size.activation, eps=size.eps)
        self.body = Stack(shape, size.layers)
        self.head = Linear(size.width, size.vocabulary, bias=False)

    @classmethod
    def random(cls, size: Size, placement: Placement, seed: int = 0) -> "GPT2":
        """For timing a size without its weights."""
        model, generator = cls(size).to(placement.device), torch.Generator(placement.device).manual_seed(seed)
        model.head.weight = model.tokens
        for weight in model.parameters():
            if weight.ndim == 2:
                weight.detach().uniform_(-0.035, 0.035, generator=generator)
        return model._placed(placement)

    @classmethod
    def load(cls, files: Pretrained, placement: Placement, vocabulary: int | None = None) -> "GPT2":
        """`vocabulary` drops the spare rows that an embedding may have beyond its tokenizer."""
        config = files.config()
        model, weights = cls(_size(files.name, config, vocabulary)), {}
        for name, tensor in files.tensors():
            name = name.removeprefix("transformer.")
            for theirs, ours in _NAMES.items():
                if re.match(theirs, name):
                    weights[re.sub(theirs, ours, name)] = tensor.T if ".c_" in name and tensor.ndim == 2 else tensor
        if "tokens" in weights:
            tied = config.get("tie_word_embeddings", True) or "head.weight" not in weights
            weights["head.weight"] = weights["tokens" if tied else "head.weight"][:vocabulary]
            weights["tokens"] = weights["tokens"][:vocabulary]
        for name, expected in model.state_dict().items():
            if name not in weights or weights[name].shape != expected.shape:
                raise InweaveError(f"the weights of {files.name} do not fit its config.json: see {name}")
        model.load_state_dict(weights, assign=True)
        if tied:
            model.head.weight = model.tokens
        return model._placed(placement)

    def _placed(self, placement: Placement) -> "GPT2":
        self.requires_grad_(False)
        if placement.precision == "int8":
            self._ease_quantization()
        return placement.apply(self)

    def _ease_quantization(self) -> None:
        """Center the output matrix and move the final norm's gain and bias into it. The softmax stays the same.

        The gain makes a few activations hundreds of times the rest, which would cost 10% in perplexity.
        """
        norm, head = self.body.norm, self.head.weight.float()
        assert norm is not None
        head = head - head.mean(0)
        self.head.bias = nn.Parameter(head @ norm.bias.float(), requires_grad=False)
        self.head.weight = nn.Parameter(head.mul_(norm.weight), requires_grad=False)
        norm.weight.data, norm.bias.data = torch.ones_like(norm.weight), torch.zeros_like(norm.bias)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return kernels.embed(tokens, self.tokens, positions, self.positions, 1.0)

    def forward(self, tokens: Tensor) -> Tensor:
        """Logits [batch, length, vocabulary] for whole right-padded sequences."""
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        return self.head(self.body(self.embed(tokens, positions), positions + 1))

    def extend(self, x: Tensor, start: int, cache: Tensor | None = None) -> Tensor:
        """Final states for token vectors x [batch, length, width], soft ones too, from position `start`."""
        positions = torch.arange(start, start + x.shape[1], device=x.device).expand(x.shape[:2])
        stored = None if cache is None else Cache(cache, positions)
        return self.body(x + self.positions[start : start + x.shape[1]], positions + 1, cache=stored)


def _size(name: str, config: dict[str, Any], vocabulary: int | None) -> Size:
    if config.get("model_type") != "gpt2":
        raise InweaveError(f"{name} is a {config.get('model_type')} model; only GPT-2 models are supported")
    activation = config.get("activation_function", "gelu_new")
    if (
        activation not in _ACTIVATIONS
        or config.get("scale_attn_by_inverse_layer_idx")
        or not config.get("scale_attn_weights", True)
    ):
        raise InweaveError(f"{name} uses an activation or attention scale that standard GPT-2 does not")
    rows = config.get("vocab_size", 50257)
    return Size(
        width=config.get("n_embd", 768),
        layers=config.get("n_layer", 12),
        heads=config.get("n_head", 12),
        vocabulary=min(rows, vocabulary or rows),
        max_length=config.get("n_positions", 1024),
        end_of_text=config.get("eos_token_id", 50256),
        hidden=config.get("n_inner"),
        activation=_ACTIVATIONS[activation],
        eps=config.get("layer_norm_epsilon", 1e-5),
    )
