"""T5 and Marian checkpoints as an `Autoregressive` network."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from inweave.models.blocks import Shape
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement, ease_quantization
from inweave.models.seq2seq import Architecture, Autoregressive
from inweave.models.weights import ACTIVATIONS, Names, load_placed

T5_LENGTH = 1024  # its positions are relative, and it was trained on 512


def _stacked(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def _t5_names(gated: bool) -> Names:
    names = {"embedding": "shared", "source_embedding": "shared", "output": "lm_head"}
    for side, last in (("encoder", 1), ("decoder", 2)):
        own, cross, dense = (f"{side}.block.#.layer.{i}." for i in (0, 1, last))
        names |= {
            f"{side}.attention.norm": f"{own}layer_norm",
            f"{side}.attention.into": _stacked(f"{own}SelfAttention.", "q k v"),
            f"{side}.attention.out": f"{own}SelfAttention.o",
            f"{side}.cross.norm": f"{cross}layer_norm",
            f"{side}.cross.into": f"{cross}EncDecAttention.q",
            f"{side}.cross.context": _stacked(f"{cross}EncDecAttention.", "k v"),
            f"{side}.cross.out": f"{cross}EncDecAttention.o",
            f"{side}.feed_forward.norm": f"{dense}layer_norm",
            f"{side}.feed_forward.into": _stacked(f"{dense}DenseReluDense.", "wi_0 wi_1" if gated else "wi"),
            f"{side}.feed_forward.out": f"{dense}DenseReluDense.wo",
            f"{side}.norm": f"{side}.final_layer_norm",
        }
    return names


def _marian_names() -> Names:
    names = {"embedding": "shared", "source_embedding": "shared", "output": "lm_head", "positions": "positions"}
    for side in ("encoder", "decoder"):
        layer = f"{side}.layers.#."
        names |= {
            f"{side}.attention.norm": f"{layer}self_attn_layer_norm",
            f"{side}.attention.into": _stacked(f"{layer}self_attn.", "q_proj k_proj v_proj"),
            f"{side}.attention.out": f"{layer}self_attn.out_proj",
            f"{side}.cross.norm": f"{layer}encoder_attn_layer_norm",
            f"{side}.cross.into": f"{layer}encoder_attn.q_proj",
            f"{side}.cross.context": _stacked(f"{layer}encoder_attn.", "k_proj v_proj"),
            f"{side}.cross.out": f"{layer}encoder_attn.out_proj",
            f"{side}.feed_forward.norm": f"{layer}final_layer_norm",
            f"{side}.feed_forward.into": f"{layer}fc1",
            f"{side}.feed_forward.out": f"{layer}fc2",
        }
    return names


def load_translator(files: Pretrained, placement: Placement) -> Autoregressive | None:
    """None if our blocks cannot compute this model."""
    config = files.config()
    t5 = config.get("model_type") == "t5"
    architecture = _t5(config) if t5 else _marian(config)
    if architecture is None:
        return None
    network = Autoregressive(architecture)
    network.output.bias = nn.Parameter(torch.zeros(architecture.vocabulary))
    stacks = {"encoder": network.encoder, "decoder": network.decoder}
    found: dict[str, Tensor] = {}

    def read() -> dict[str, Tensor]:
        found.update((name.removeprefix("model."), x) for name, x in files.tensors())
        for name in ("decoder.embed_tokens.weight", "encoder.embed_tokens.weight", "lm_head.weight"):
            if name in found:
                found.setdefault("shared.weight", found[name])
        if "shared.weight" in found:
            found.setdefault("lm_head.weight", found["shared.weight"])
        (_adapt_t5 if t5 else _adapt_marian)(found, config, architecture)
        return found

    def place(placement: Placement) -> None:
        for side, stack in stacks.items() if t5 else ():
            table = found[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
            stack.distances = _distances(table, config.get("relative_attention_max_distance", 128), side == "encoder")
        if placement.precision == "int8":
            ease_quantization(network.decoder.norm, network.output)
        placement.apply(network)

    load_placed(
        network, files, _t5_names(architecture.encoder.gated) if t5 else _marian_names(), read, placement, place
    )
    return network


def _t5(config: dict[str, Any]) -> Architecture | None:
    gated, _, name = config.get("feed_forward_proj", "relu").rpartition("-")
    if (activation := "gelu_tanh" if gated and name == "gelu" else ACTIVATIONS.get(name)) is None:
        return None
    shape = Shape(
        config["d_model"], config["d_ff"], config["num_heads"], activation, eps=config.get("layer_norm_epsilon", 1e-6),
        rms=True, gated=bool(gated), head_size=config["d_kv"],
    )  # fmt: skip
    layers = config["num_layers"], config.get("num_decoder_layers") or config["num_layers"]
    return Architecture(shape, shape, *layers, config["vocab_size"], T5_LENGTH, scale_embeddings=False, relative=True)


def _adapt_t5(found: dict[str, Tensor], config: dict[str, Any], architecture: Architecture) -> None:
    """T5 does not scale its attention, and scales its output instead."""
    for name in [name for name in found if name.endswith("Attention.q.weight")]:
        found[name] = found[name].float() * config["d_kv"] ** 0.5
    last = "decoder.final_layer_norm.weight"
    if last in found and config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)):
        found[last] = found[last].float() * architecture.decoder.width**-0.5


def _distances(table: Tensor, reach: int, both_ways: bool) -> Tensor:
    """T5's buckets, exact when near and logarithmic when far, as a bias for each distance."""
    buckets, offset = len(table) // (1 + both_ways), torch.arange(-reach, reach + 1)
    distance, exact = offset.abs() if both_ways else (-offset).clamp(min=0), buckets // 2
    far = exact + ((distance.float() / exact).log() / math.log(reach / exact) * (buckets - exact)).long()
    bucket = torch.where(distance < exact, distance, far.clamp(max=buckets - 1)) + buckets * both_ways * (offset > 0)
    return table[bucket].T.contiguous()


def _marian(config: dict[str, Any]) -> Architecture | None:
    activation = ACTIVATIONS.get(config.get("activation_function", "gelu"))
    if (
        config.get("model_type") != "marian"
        or not activation
        or not config.get("share_encoder_decoder_embeddings", True)
    ):
        return None
    encoder, decoder = (
        Shape(
            config["d_model"], config[f"{side}_ffn_dim"], config[f"{side}_attention_heads"], activation, pre_norm=False
        )
        for side in ("encoder", "decoder")
    )
    sizes = (config[key] for key in ("encoder_layers", "decoder_layers", "vocab_size", "max_position_embeddings"))
    scaled = config.get("scale_embedding", False)
    return replace(Architecture(encoder, decoder, *sizes), learned_positions=True, scale_embeddings=scaled)


def _adapt_marian(found: dict[str, Tensor], config: dict[str, Any], architecture: Architecture) -> None:
    width = architecture.encoder.width
    angles = torch.arange(architecture.max_length).double()[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    found["positions"] = torch.cat([angles.sin(), angles.cos()], 1).float()
    if "final_logits_bias" in found:
        found["lm_head.bias"] = found["final_logits_bias"][0]
