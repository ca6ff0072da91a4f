"""Fast text infilling (R2T) and translation-memory editing (NeighborEdit)."""

import importlib
from typing import TYPE_CHECKING, Any

from inweave.errors import InweaveError

if TYPE_CHECKING:
    from inweave.decoders.infiller import Infiller
    from inweave.decoders.processor import R2TLogitsProcessor
    from inweave.decoders.translator import Translator
    from inweave.retrieval.memory import Memory

__all__ = ["Infiller", "InweaveError", "Memory", "R2TLogitsProcessor", "Translator"]

# Imported on first use, so that `inweave --help` does not wait for PyTorch.
_HOMES = {
    "Infiller": "inweave.decoders.infiller",
    "Memory": "inweave.retrieval.memory",
    "R2TLogitsProcessor": "inweave.decoders.processor",
    "Translator": "inweave.decoders.translator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'inweave' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
