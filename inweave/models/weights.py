"""Filling our modules from a transformers checkpoint."""

import re
from collections.abc import Callable

import torch
from torch import Tensor, nn

from inweave.errors import InweaveError
from inweave.kernels.int8 import Int8Weight
from inweave.models import packed
from inweave.models.blocks import Linear
from inweave.models.hub import Pretrained
from inweave.models.placement import Placement

# The end of one of our names, without its layer, and theirs, with # for the layer. Several of theirs are stacked.
Names = dict[str, str]

ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"} | dict.fromkeys(
    ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "gelu_tanh"
)


def load_placed(
    model: nn.Module,
    files: Pretrained,
    names: Names,
    read: Callable[[], dict[str, Tensor]],
    placement: Placement,
    place: Callable[[Placement], object],
) -> str | None:
    """Give the model the tensors that `read` returns, and `place` it; or its int8 form from disk, if that is there.

    Returns the stamp of the weights, if they are kept on disk.
    """

    def build() -> packed.Parts:
        _fill(model, files.name, names, read())
        place(placement)
        linears = {name: module.packed for name, module in model.named_modules() if isinstance(module, Linear)}
        return {**model.state_dict(), **{f"{name}.packed": weight for name, weight in linears.items() if weight}}

    size = sum(weight.numel() for weight in model.parameters())
    stamp = files.stamp() if placement.precision == "int8" and size >= packed.WORTH_KEEPING else None
    parts = packed.kept(stamp, f"weights of {size}", build)
    if stamp is not None:
        for name, part in parts.items():
            _assign(model, name, part)
        model.eval()
    return stamp


def _assign(model: nn.Module, name: str, part: Tensor | Int8Weight) -> None:
    path, _, attribute = name.rpartition(".")
    module = model.get_submodule(path)
    if isinstance(part, Int8Weight):
        module._parameters.pop("weight", None)
    elif attribute not in module._buffers and not isinstance(part, nn.Parameter):
        part = nn.Parameter(part, requires_grad=False)
    setattr(module, attribute, part)


def _fill(model: nn.Module, title: str, names: Names, found: dict[str, Tensor]) -> None:
    """A bias that the checkpoint lacks stays zero. Tied tensors stay tied."""
    parameters: dict[int, nn.Parameter] = {}
    for name, expected in model.state_dict().items():
        module, kind = re.fullmatch(r"(.*?)(\.weight|\.bias|)", name).groups()  # type: ignore[union-attr]
        layer = re.search(r"layers\.(\d+)\.", module)
        ours = module.replace(layer[0], "") if layer else module
        theirs = next(names[end] for end in names if f".{ours}".endswith(f".{end}"))
        pieces = [found.get(part + kind) for part in theirs.replace("#", layer[1] if layer else "").split()]
        present = [piece for piece in pieces if piece is not None]
        if kind == ".bias" and not present:
            continue
        tensor = torch.cat(present) if len(present) > 1 else present[0] if present else None
        if tensor is None or tensor.shape != expected.shape:
            raise InweaveError(f"the weights of {title} do not fit its config.json: see {name}")
        if len(present) == 1:
            tensor = parameters.setdefault(id(tensor), nn.Parameter(tensor, requires_grad=False))
        _assign(model, name, tensor)
