"""GPT-2 and Llama checkpoints, Qwen2's among them, as a `CausalLM`."""

import math
from typing import Any

from inweave.models.blocks import Shape
from inweave.models.causal import CausalLM, Size
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement
from inweave.models.weights import ACTIVATIONS, Names, load_placed

MAX_LENGTH = 32_768  # of a rotary model's context

_GPT2: Names = {
    "attention.norm": "h.#.ln_1",
    "attention.into": "h.#.attn.c_attn",
    "attention.out": "h.#.attn.c_proj",
    "feed_forward.norm": "h.#.ln_2",
    "feed_forward.into": "h.#.mlp.c_fc",
    "feed_forward.out": "h.#.mlp.c_proj",
    "body.norm": "ln_f",
    "tokens": "wte.weight",
    "positions": "wpe.weight",
    "head": "lm_head",
}
_LLAMA: Names = {
    "attention.norm": "layers.#.input_layernorm",
    "attention.into": "layers.#.self_attn.q_proj layers.#.self_attn.k_proj layers.#.self_attn.v_proj",
    "attention.out": "layers.#.self_attn.o_proj",
    "feed_forward.norm": "layers.#.post_attention_layernorm",
    "feed_forward.into": "layers.#.mlp.gate_proj layers.#.mlp.up_proj",
    "feed_forward.out": "layers.#.mlp.down_proj",
    "body.norm": "norm",
    "tokens": "embed_tokens.weight",
    "head": "lm_head",
}


def load_causal(files: Pretrained, placement: Placement, vocabulary: int | None = None) -> CausalLM | None:
    """None if our blocks cannot compute this model. `vocabulary` drops an embedding's rows beyond its tokenizer."""
    config = files.config()
    gpt2 = config.get("model_type") == "gpt2"
    layout = _gpt2(config) if gpt2 else _llama(config)
    if layout is None:
        return None
    rows = config.get("vocab_size", 50257)
    shape, layers, max_length, frequencies = layout
    model = CausalLM(Size(shape, layers, min(rows, vocabulary or rows), max_length, end_of_text(config), frequencies))
    names = _GPT2 if gpt2 else _LLAMA

    def read() -> dict[str, Any]:
        found = {name.removeprefix("transformer.").removeprefix("model."): x for name, x in files.tensors()}
        if (table := found.get(names["tokens"])) is not None:
            tied = config.get("tie_word_embeddings", gpt2) or "lm_head.weight" not in found
            found[names["tokens"]] = table = table[:vocabulary].to(placement.dtype)
            found["lm_head.weight"] = table if tied else found["lm_head.weight"][:vocabulary]
        return {name: x.T if ".c_" in name and x.ndim == 2 else x for name, x in found.items()}

    model.stamp = load_placed(model, files, names, read, placement, model.placed)
    return model


def end_of_text(config: dict[str, Any]) -> int:
    """-1 if the model has no such token."""
    given = config.get("eos_token_id")
    return given[0] if isinstance(given, list) else -1 if given is None else given


_Layout = tuple[Shape, int, int, tuple[float, ...] | None]


def _gpt2(config: dict[str, Any]) -> _Layout | None:
    activation, width = ACTIVATIONS.get(config.get("activation_function", "gelu_new")), config.get("n_embd", 768)
    if not activation or config.get("scale_attn_by_inverse_layer_idx") or not config.get("scale_attn_weights", True):
        return None
    hidden, eps = config.get("n_inner") or 4 * width, config.get("layer_norm_epsilon", 1e-5)
    shape = Shape(width, hidden, config.get("n_head", 12), activation, eps=eps)
    return shape, config.get("n_layer", 12), config.get("n_positions", 1024), None


def _llama(config: dict[str, Any]) -> _Layout | None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind, activation = rope.get("rope_type", rope.get("type", "default")), ACTIVATIONS.get(config.get("hidden_act", ""))
    if config.get("model_type") not in ("llama", "qwen2") or kind not in ("default", "llama3") or not activation:
        return None
    if config.get("use_sliding_window") or config.get("quantization_config"):
        return None
    width, heads = config["hidden_size"], config["num_attention_heads"]
    size, group = config.get("head_dim") or width // heads, heads // (config.get("num_key_value_heads") or heads)
    eps, base = config.get("rms_norm_eps", 1e-6), rope.get("rope_theta", config.get("rope_theta", 10_000))
    hidden = config["intermediate_size"]
    shape = Shape(width, hidden, heads, activation, eps=eps, rms=True, gated=True, group=group, head_size=size)
    frequencies = [base ** (-i / size) for i in range(0, size, 2)]
    if kind == "llama3":  # slow turns are slowed further, by a factor that fades out between two wavelengths
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        for i, frequency in enumerate(frequencies):
            turns = rope["original_max_position_embeddings"] * frequency / math.tau
            kept = min(max((turns - low) / (high - low), 0), 1)
            frequencies[i] *= kept + (1 - kept) / rope["factor"]
    max_length = min(config.get("max_position_embeddings", 2048), MAX_LENGTH)
    return shape, config["num_hidden_layers"], max_length, tuple(frequencies)
