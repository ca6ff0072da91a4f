"""Running the Numba kernels on PyTorch's number of threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numba
import numpy as np
import torch

from inweave.kernels.cpu.jobs import MAX_PARTS, WORDS, binder, run_alone, run_together
from inweave.kernels.replay import launch

Call = tuple[Callable[..., Any], tuple[Any, ...]]
_local = threading.local()


def _threads() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, MAX_PARTS)


def spread(kernel: Any, pieces: int, *args: Any) -> None:
    """Launch kernel(part, parts, *args), with a part for each thread, or for each of the `pieces` worth one."""
    jobs = np.empty((1, WORDS), np.int64)
    binder(kernel)(jobs, *args)
    jobs[0, 1] = parts = min(_threads(), pieces) if pieces > 1 else 1
    launch(_run, jobs, parts, args)


def _run(jobs: np.ndarray, threads: int, arrays: object) -> None:
    """`arrays` are held here because the jobs point into them."""
    if threads > 1 and getattr(_local, "threads", 0) != (wanted := torch.get_num_threads()):
        numba.set_num_threads(_threads())
        torch.set_num_threads(wanted)  # both use one OpenMP pool, whose size Numba resets when it starts
        _local.threads = wanted
    if run_together(jobs, threads) if threads > 1 else run_alone(jobs):
        raise IndexError("a token, position or slot is outside its table, or memory ran out")


def merged(calls: Sequence[Call]) -> Iterator[Call]:
    """The same launches, with each run of kernels as one call."""
    for ours, group in groupby(calls, lambda call: call[0] is _run):
        if ours:
            jobs, threads, arrays = zip(*(args for _, args in group), strict=True)
            yield _run, (np.concatenate(jobs), max(threads), arrays)
        else:
            yield from group


@numba.njit(cache=True, inline="always")
def share(total: int, part: int, parts: int) -> range:
    return range(total * part // parts, total * (part + 1) // parts)
