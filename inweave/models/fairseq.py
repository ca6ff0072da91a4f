"""Reading fairseq's Transformer and Levenshtein Transformer checkpoints, without fairseq."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from inweave.errors import InweaveError
from inweave.formats.text import read_lines
from inweave.models.blocks import Shape
from inweave.models.checkpoint import RECIPES, TranslationModel, restore
from inweave.models.hub import read_pickled
from inweave.models.seq2seq import Architecture
from inweave.models.vocabulary import Dictionary

FILES = ("checkpoint_best.pt", "checkpoint.pt", "model.pt", "checkpoint_last.pt")
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_accurate": "gelu_tanh", "gelu_fast": "gelu_tanh"}
_RENAMES = [
    (r"^decoder\.layers_del\.", "stacks.0.layers."),
    (r"^decoder\.layers_msk\.", "stacks.1.layers."),
    (r"^(encoder.*)\.layer_norms\.1\.", r"\1.final_layer_norm."),  # this and the next three: older files
    (r"\.layer_norms\.0\.", ".self_attn_layer_norm."),
    (r"\.layer_norms\.1\.", ".encoder_attn_layer_norm."),
    (r"\.layer_norms\.2\.", ".final_layer_norm."),
    (r"\.self_attn_layer_norm\.", ".attention.norm."),
    (r"\.encoder_attn_layer_norm\.", ".cross.norm."),
    (r"\.final_layer_norm\.", ".feed_forward.norm."),
    (r"\.self_attn\.", ".attention."),
    (r"\.encoder_attn\.", ".cross."),
    (r"\.out_proj\.", ".out."),
    (r"\.fc1\.", ".feed_forward.into."),
    (r"\.fc2\.", ".feed_forward.out."),
    (r"^(..coder)\.layer_norm\.", r"\1.norm."),
    (r"^encoder\.(embed_tokens|embed_positions|layernorm_embedding)", r"source_embedding.\1"),
    (r"^decoder\.(embed_tokens|embed_positions|layernorm_embedding)", r"embedding.\1"),
    (r"embed_tokens\.", ""),
    (r"embed_positions\.weight", "positions"),
    (r"layernorm_embedding", "norm"),
    (r"^decoder\.(output_projection\.weight|embed_out)", "output.weight"),
    (r"^decoder\.embed_word_del\.", "delete."),
    (r"^decoder\.embed_mask_ins\.", "insert."),
]


def read_dictionary(path: Path) -> Dictionary:
    tokens = []
    for number, line in enumerate(read_lines(path), 1):
        token, _, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        if not token or not count.lstrip("-").isdecimal():
            raise InweaveError(f"{path}, line {number}: expected a token, a space and a count")
        tokens.append(token)
    return Dictionary(tokens)


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        ours[name] = tensor[2:] if name.endswith(".positions") else tensor
    for name in list(ours):
        if found := re.fullmatch(r"(.*)\.(?:q_proj\.|in_proj_)(weight|bias)", name):
            block, kind = found.groups()
            q, k, v = ours[name].chunk(3) if "in_proj" in name else (ours[f"{block}.{x}_proj.{kind}"] for x in "qkv")
            crossing = block.endswith(".cross")
            ours[f"{block}.into.{kind}"] = q if crossing else torch.cat([q, k, v])
            if crossing:
                ours[f"{block}.context.{kind}"] = torch.cat([k, v])
        if name.startswith("decoder.norm."):
            ours |= {name.replace("decoder", f"stacks.{i}"): ours[name] for i in (0, 1)}
    ours.setdefault("output.weight", ours["embedding.weight"])
    return ours


def _architecture(settings: dict[str, Any], weights: dict[str, Tensor], editing: bool) -> Architecture:
    def setting(side: str, name: str, default: Any = None) -> Any:
        return settings.get(f"{side}_{name}", (settings.get(side) or {}).get(name, default))

    def shape(side: str) -> Shape:
        hidden, width = weights[f"{side}.layers.0.feed_forward.into.weight"].shape
        activation = _ACTIVATIONS[settings.get("activation_fn") or "relu"]
        return Shape(
            width, hidden, int(setting(side, "attention_heads")), activation, bool(setting(side, "normalize_before"))
        )

    def depth(side: str) -> int:
        return sum(bool(re.fullmatch(rf"{side}\.layers\.\d+\.feed_forward\.into\.weight", name)) for name in weights)

    exits = [min(int(n), depth("decoder")) for n in str(settings.get("early_exit", "6,6,6")).split(",")]
    tables = [len(tensor) for name, tensor in weights.items() if name.endswith(".positions")]
    return Architecture(
        shape("encoder"),
        shape("decoder"),
        depth("encoder"),
        depth("decoder"),
        vocabulary=len(weights["embedding.weight"]),
        max_length=min(tables, default=1024),
        source_vocabulary=len(weights["source_embedding.weight"]),
        learned_positions=bool(tables),
        scale_embeddings=not settings.get("no_scale_embedding"),
        embedding_norms=("source_embedding.norm.weight" in weights, "embedding.norm.weight" in weights and not editing),
        exits=(exits[0], exits[1], exits[2]),
        own_stacks=(
            any(n.startswith("stacks.0.layers") for n in weights),
            any(n.startswith("stacks.1.layers") for n in weights),
        ),
    )


def load(path: Path) -> TranslationModel:
    """The dictionary is dict.txt, or dict.SRC.txt and dict.TGT.txt, beside the checkpoint."""
    content = read_pickled(path)
    try:
        sections = [content["cfg"][key] for key in ("task", "model")] if content.get("cfg") else [content["args"]]
        settings = {key: value for s in sections for key, value in (s if isinstance(s, dict) else vars(s)).items()}
        weights, kind = _renamed(content["model"]), str(settings.get("arch") or settings.get("_name"))
        editing = "delete.weight" in weights
        unusual = [key for key in ("no_token_positional_embeddings", "cross_self_attention") if settings.get(key)]
        if unusual or not (editing or kind.startswith("transformer")):
            raise InweaveError(f"{path}: fairseq's {[*unusual, kind][0]} is not supported")
        architecture = _architecture(settings, weights, editing)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InweaveError(f"{path}: not a fairseq Transformer or Levenshtein Transformer ({error!r})") from None
    recipe = "levenshtein" if editing else "autoregressive"
    network = RECIPES[recipe](architecture)
    restore(
        network,
        {name: x[: architecture.max_length] if name.endswith(".positions") else x for name, x in weights.items()},
    )

    dictionaries = []
    for side, size in (("target_lang", architecture.vocabulary), ("source_lang", architecture.source_vocabulary)):
        own = path.parent / f"dict.{settings.get(side)}.txt"
        file = own if own.is_file() else path.parent / "dict.txt"
        dictionaries.append(read_dictionary(file))
        if len(dictionaries[-1]) != size:
            raise InweaveError(
                f"{file} has {len(dictionaries[-1])} tokens with the special ones, but the model has {size}"
            )
    return TranslationModel(recipe, network, dictionaries[0], dictionaries[1])
