"""Working beside other processes under torchrun."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from inweave.models.placement import choose_device


@contextmanager
def joined(device: str) -> Iterator[torch.device]:
    """This process's device, inside the process group if torchrun started it."""
    chosen = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield chosen
        return
    if chosen.type == "cuda":
        chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=timedelta(days=2))
    try:
        yield chosen
    finally:
        dist.destroy_process_group()


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def shared(value: Any, owner: int, device: torch.device) -> Any:
    """The owner's value, in every process. It travels as JSON: PyTorch's own way unpickles."""
    if not dist.is_initialized():
        return value
    data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8).to(device)
    size = torch.tensor(len(data), device=device)
    dist.broadcast(size, owner)
    data = data if dist.get_rank() == owner else data.new_empty(int(size))
    dist.broadcast(data, owner)
    return json.loads(data.cpu().numpy().tobytes())
