"""The hot operations. Each has a PyTorch reference here, and kernels under `cpu/` and `gpu/`."""

from inweave.kernels.attention import attention, cache_write, rotate
from inweave.kernels.backend import backend_for, use_backend
from inweave.kernels.cosine import Directions, r2t_scores, r2t_shift
from inweave.kernels.edits import delete_tokens, edit_oracle, insert_placeholders
from inweave.kernels.linear import Norm, embed, gate, layer_norm, linear
from inweave.kernels.pointer import choose_token
from inweave.kernels.sampling import sample

__all__ = [
    "Directions",
    "Norm",
    "attention",
    "backend_for",
    "cache_write",
    "choose_token",
    "delete_tokens",
    "edit_oracle",
    "embed",
    "gate",
    "insert_placeholders",
    "layer_norm",
    "linear",
    "r2t_scores",
    "r2t_shift",
    "rotate",
    "sample",
    "use_backend",
]
