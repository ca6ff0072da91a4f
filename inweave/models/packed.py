"""Weights packed to int8, kept on disk so that later runs neither convert nor hold the originals."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from inweave.files import atomic_write
from inweave.kernels.int8 import Int8Weight, pages

Parts = dict[str, Tensor | Int8Weight]

VERSION = 1  # raise it when packing changes
WORTH_KEEPING = 20_000_000  # weights


def folder() -> Path:
    return Path(os.environ.get("INWEAVE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "inweave"))


def kept(stamp: str | None, what: str, build: Callable[[], Parts]) -> Parts:
    """What `build` returns, from disk if it was built for this stamp. Without a stamp, nothing is kept.

    A stamp's first line names the model, so a changed model replaces its earlier file.
    """
    if stamp is None:
        return build()
    name = hashlib.sha256(f"{stamp.splitlines()[0]} {what}".encode(errors="replace")).hexdigest()[:24]
    path, stamp = folder().expanduser() / f"{name}.safetensors", ascii([VERSION, stamp])
    with suppress(OSError, SafetensorError, KeyError):
        return _read(path, stamp)
    parts = build()
    with suppress(OSError):  # a full or read-only disk costs time only
        _write(path, stamp, parts)
    return parts


def _write(path: Path, stamp: str, parts: Parts) -> None:
    tensors, shapes, tied = {}, {}, {}
    first: dict[int, str] = {}
    for name, part in parts.items():
        if isinstance(part, Tensor) and first.setdefault(part.data_ptr(), name) != name:
            tied[name] = first[part.data_ptr()]
        elif isinstance(part, Int8Weight):
            shapes[name] = part.shape
            tensors[f"{name}.codes"], tensors[f"{name}.scales"] = map(torch.from_numpy, (part.codes, part.scales))
        else:
            tensors[name] = part.contiguous()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(save(tensors, {"stamp": stamp, "packed": json.dumps(shapes), "tied": json.dumps(tied)}))


def _read(path: Path, stamp: str) -> Parts:
    """Tensors are mapped. Codes are read into huge pages: mapping them first would hold them twice."""
    with safe_open(path, "pt") as mapped, path.open("rb", buffering=0) as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start, about = file.tell(), header.pop("__metadata__")
        if about["stamp"] != stamp:
            raise KeyError(stamp)
        codes = {name: (header.pop(f"{name}.codes"), shape) for name, shape in json.loads(about["packed"]).items()}
        parts: dict = {name: mapped.get_tensor(name) for name in header}
        parts |= {name: parts[first] for name, first in json.loads(about["tied"]).items()}
        block = pages(sum(entry["data_offsets"][1] - entry["data_offsets"][0] for entry, _ in codes.values()) or 1)
        for name, (entry, shape) in codes.items():
            first, end = entry["data_offsets"]
            own, block = block[: end - first], block[end - first :]
            file.seek(start + first)
            if file.readinto(own.data) != len(own):
                raise KeyError(name)
            parts[name] = Int8Weight(own.reshape(entry["shape"]), parts.pop(f"{name}.scales").numpy(), tuple(shape))
    return parts
