"""Recording a step's kernel launches once and replaying them without the Python around them.

On CUDA that is a graph. On the CPU it is a list of kernels with their buffers bound, which compiled code runs.
"""

import functools
import math
import mmap
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.backend import backend_for

SCRATCH = 1 << 22  # floats that one layer of a recorded step can write without taking new memory
_NATIVE = {"cpu": "cpu", "cuda": "triton"}


class _Tape:
    """Launches in order. Their outputs lie in two buffers that alternate from layer to layer."""

    def __init__(self, buffers: list[Tensor]) -> None:
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self.buffers, self.used = buffers, 0


_tape: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def launch(function: Callable[..., Any], *args: Any) -> None:
    """Call a function that writes its result into its arguments, and record it if a step is being recorded."""
    function(*args)
    tape = _tape.get()
    if tape is not None:
        tape.calls.append((function, args))


def replayed(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Lets a recorded step call a function of PyTorch's own operations that returns a new tensor."""

    @functools.wraps(function)
    def call(*args: Any) -> Tensor:
        out = function(*args)
        if (tape := _tape.get()) is not None:
            tape.calls.append((lambda: out.copy_(function(*args)), ()))
        return out

    return call


def zeros(size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """They take memory a small page at a time, as they are written. NumPy's would take huge pages."""
    return torch.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype=dtype)


def fresh(*shape: int) -> Tensor:
    """Room for a CPU kernel's float32 output. In a recorded step it lasts until the second `next_layer` from now."""
    tape, size = _tape.get(), math.prod(shape)
    if tape is None or tape.used + size > SCRATCH:
        return torch.empty(shape)
    start, tape.used = tape.used, tape.used + size + -size % 16
    return tape.buffers[0][start : start + size].view(shape)


def fresh_array(*shape: int) -> np.ndarray:
    """The same, for what only kernels read."""
    return np.empty(shape, np.float32) if _tape.get() is None else fresh(*shape).numpy()


def next_layer() -> None:
    if (tape := _tape.get()) is not None:
        tape.buffers, tape.used = tape.buffers[::-1], 0


def dense(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor` itself if it is contiguous and of that type, otherwise a copy that replays too."""
    if tensor.is_contiguous() and dtype in (None, tensor.dtype):
        return tensor
    copy = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=tensor.device)
    launch(copy.copy_, tensor)
    return copy


class _Recording(NamedTuple):
    buffers: list[Tensor | None]
    replay: Callable[[], None]
    result: Tensor


class Replayer:
    """Runs steps, replaying each when its shapes recur. A graph is costly, so it waits for the second time.

    A step may use only this package's operations, views, `launch` and `replayed` functions, and running
    it twice must do no more than running it once. The reference back end is never replayed.
    """

    MAX_RECORDINGS = 192

    def __init__(self) -> None:
        self._recordings: OrderedDict[Hashable, _Recording | None] = OrderedDict()
        self._buffers: list[Tensor] = []
        self._first: torch.cuda.CUDAGraph | None = None  # whose memory the other graphs share
        self._stream: torch.cuda.Stream | None = None

    def __deepcopy__(self, memo: Any) -> "Replayer":
        return Replayer()  # recordings point at the original's weights

    def __call__(
        self,
        step: Callable[..., Tensor],
        device: torch.device,
        inputs: Sequence[Any],
        resident: Sequence[Tensor | None] = (),
        name: Hashable = None,
    ) -> Tensor:
        """Return step(*inputs), for inputs that are tensors or None. The next call may overwrite the result.

        Inputs are copied into fixed buffers on the device. The step may also use the `resident` tensors,
        such as a cache, where they lie. `name` stands for everything else that the step depends on.
        """
        backend = backend_for(device)
        if torch.is_grad_enabled() or _tape.get() is not None or backend != _NATIVE.get(device.type):
            return step(*moved(inputs, device))
        places = [(x.data_ptr(), x.shape) for x in resident if x is not None]
        key = (name, *places, *[x if x is None else x.shape for x in inputs])
        if key not in self._recordings:
            self._recordings[key] = None
            if len(self._recordings) > self.MAX_RECORDINGS:
                self._recordings.popitem(last=False)
            if device.type == "cuda":
                with _recording([]):
                    return step(*moved(inputs, device))
        self._recordings.move_to_end(key)
        recording = self._recordings[key]
        with torch.inference_mode():
            if recording is None:
                buffers = [x if x is None else x.to(device, copy=True).contiguous() for x in inputs]
                record = self._record_graph if device.type == "cuda" else self._record_tape
                self._recordings[key] = recording = _Recording(buffers, *record(lambda: step(*buffers)))
            else:
                for buffer, x in zip(recording.buffers, inputs, strict=True):
                    if buffer is not None:
                        buffer.copy_(x, non_blocking=True)
                recording.replay()
        return recording.result

    def _record_tape(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        from inweave.kernels.cpu.threads import merged

        self._buffers = self._buffers or [zeros(SCRATCH), zeros(SCRATCH)]
        with _recording(self._buffers) as tape:
            result = step()
        calls = list(merged(tape.calls))

        def replay() -> None:
            for function, args in calls:
                function(*args)

        return replay, result

    def _record_graph(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        graph, stream = torch.cuda.CUDAGraph(), self._stream or torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with _recording([]), torch.cuda.stream(stream):
            step()  # compiles for these very buffers, which must not happen during capture
            graph.capture_begin(self._first.pool() if self._first else None, "thread_local")
            try:
                result = step()
            finally:
                graph.capture_end()
        self._first, self._stream = self._first or graph, stream
        torch.cuda.current_stream().wait_stream(stream)
        graph.replay()
        return graph.replay, result


def moved(tensors: Sequence[Any], device: torch.device) -> list[Any]:
    """On the device, without waiting for the work queued there."""
    return [x if x is None else x.to(device, non_blocking=device.type == "cuda") for x in tensors]


@contextmanager
def _recording(buffers: list[Tensor]) -> Iterator[_Tape]:
    """Collect launches. A step nested in the one being recorded runs plainly."""
    token = _tape.set(tape := _Tape(buffers))
    try:
        yield tape
    finally:
        _tape.reset(token)
