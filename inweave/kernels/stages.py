"""Named ranges for profilers. They cost nothing unless a profile is being taken."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

import torch

from inweave.files import atomic_write

_marking: ContextVar[bool] = ContextVar("marking", default=False)
_UNMARKED = nullcontext()


def stage(name: str) -> AbstractContextManager[object]:
    return _marked(name) if _marking.get() else _UNMARKED


@contextmanager
def _marked(name: str) -> Iterator[None]:
    with torch.profiler.record_function(name), torch.cuda.nvtx.range(name) if torch.cuda.is_available() else _UNMARKED:
        yield


@contextmanager
def profiled(trace: str | Path) -> Iterator[None]:
    """Mark the stages inside the block, and write a trace that Perfetto opens.

    For `nvtx` no trace is taken: Nsight Systems records the ranges, and cannot run beside PyTorch's profiler.
    """
    token = _marking.set(True)
    try:
        if str(trace) == "nvtx":
            yield
            return
        with atomic_write(Path(trace)) as file, tempfile.TemporaryDirectory() as folder:
            with torch.profiler.profile() as profile:
                yield
            profile.export_chrome_trace(f"{folder}/trace.json")
            file.write(Path(folder, "trace.json").read_bytes())
    finally:
        _marking.reset(token)
