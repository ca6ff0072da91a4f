"""Sharing PyTorch's thread count with the Numba kernels."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

from inweave.kernels.replay import launch

_local = threading.local()


def spread(one: Callable[..., None], every: Callable[..., None], pieces: int, *args: Any) -> None:
    """Launch a kernel on as many threads as PyTorch uses, or as there are `pieces` worth a thread.

    `one(part, parts, *args)` does a share of the work, and `every(parts, *args)` all shares in parallel.
    """
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    if min(threads, pieces) < 2:
        launch(one, 0, 1, *args)
        return
    if getattr(_local, "threads", 0) != threads:
        numba.set_num_threads(threads)
        torch.set_num_threads(wanted)  # both use one OpenMP pool, whose size Numba resets when it starts
        _local.threads = threads
    launch(every, min(threads, pieces), *args)


@numba.njit(cache=True, inline="always")
def share(total: int, part: int, parts: int) -> range:
    return range(total * part // parts, total * (part + 1) // parts)
